// Turning a note into calls of MLflow's REST API. Any of them may be repeated without harm: a run
// is looked for before it is made, and the server drops a point that it has already.
#pragma once

#include "callbacks/record_text.h"
#include "callbacks/services/mlflow_notes.h"
#include "callbacks/services/mlflow_session.h"

TK__PRIVATE bool tk__get_from_mlflow(tk__mlflow_session *session, const char *path,
                                     const char *value) {
    tk__add_url_encoded(session->tk, &session->text, value, "");
    return tk__call_mlflow(session, "GET", path);
}

TK__PRIVATE tk__text tk__find_experiment(tk__mlflow_session *session, const char *name) {
    const char *by_name = "mlflow/experiments/get-by-name?experiment_name=";
    if (!tk__get_from_mlflow(session, by_name, name) && session->verdict == TK__REFUSED) {
        session->verdict = TK__DELIVERED;
        tk__add_to_call(session, "{\"name\":", name);
        tk__add_to_call(session, "}", NULL);
        tk__call_mlflow(session, "POST", "mlflow/experiments/create");
        if (session->verdict == TK__REFUSED) // another run may have made it meanwhile
            session->verdict = TK__DELIVERED;
        tk__get_from_mlflow(session, by_name, name);
    }
    tk__text id =
        tk__format("%s", tk__json_text_at(session->answer.values, "experiment.experiment_id"));
    if (!id.text[0])
        tk__end_session(session, TK__TRY_LATER, "the answer names no experiment");
    return id;
}

// The newest run that passes the filter and has the name, if one is given.
TK__PRIVATE const tk__json *tk__search_runs(tk__mlflow_session *session, const char *experiment,
                                            const char *filter, const char *name) {
    tk__add_to_call(session, "{\"max_results\":100,\"experiment_ids\":[", experiment);
    tk__add_to_call(session, "],\"filter\":", filter);
    tk__add_to_call(session, "}", NULL);
    tk__call_mlflow(session, "POST", "mlflow/runs/search");
    const tk__json *runs = tk__json_at(session->answer.values, "runs", TK__JSON_ARRAY);
    if (!runs)
        return NULL;
    TK__FOR_ITEMS (run, runs) {
        if (!name || strcmp(tk__json_text_at(run, "info.run_name"), name) == 0)
            return run;
    }
    return NULL;
}

// A filter has no sure way to quote, so "_", which matches any character, stands in.
TK__PRIVATE tk__text tk__run_name_filter(const char *name) {
    tk__text pattern = tk__format("%s", name);
    for (char *at = pattern.text; *at; at++)
        *at = strchr("'\"\\%", *at) || (unsigned char)*at < ' ' ? '_' : *at;
    return tk__format("attributes.run_name LIKE '%s'", pattern.text);
}

TK__PRIVATE const tk__json *tk__find_or_make_run(tk__mlflow_session *session,
                                                 const char *const *fields) {
    const char *name = fields[TK__MLFLOW_RUN_NAME];
    if (fields[TK__MLFLOW_RUN_ID][0]) {
        tk__get_from_mlflow(session, "mlflow/runs/get?run_id=", fields[TK__MLFLOW_RUN_ID]);
        return tk__json_at(session->answer.values, "run", TK__JSON_OBJECT);
    }
    tk__text experiment = fields[TK__MLFLOW_EXPERIMENT_ID][0]
                              ? tk__format("%s", fields[TK__MLFLOW_EXPERIMENT_ID])
                              : tk__find_experiment(session, fields[TK__MLFLOW_EXPERIMENT]);
    tk__text by_key = tk__format("tags.`" TK__MLFLOW_KEY_TAG "` = '%s'", fields[TK__MLFLOW_KEY]);
    const tk__json *run = tk__search_runs(session, experiment.text, by_key.text, NULL);
    if (!run && fields[TK__MLFLOW_RESUMES][0])
        run = tk__search_runs(session, experiment.text, tk__run_name_filter(name).text, name);
    if (run)
        return run;
    tk__add_to_call(session, "{\"experiment_id\":", experiment.text);
    tk__add_to_call(session, ",\"run_name\":", name);
    tk__add_to_call(session, ",\"start_time\":", fields[TK__MLFLOW_TIME]);
    tk__add_to_call(session, ",\"tags\":[{\"key\":\"" TK__MLFLOW_KEY_TAG "\",\"value\":",
                    fields[TK__MLFLOW_KEY]);
    tk__add_to_call(session, "}]}", NULL);
    tk__call_mlflow(session, "POST", "mlflow/runs/create");
    return tk__json_at(session->answer.values, "run", TK__JSON_OBJECT);
}

// Makes the note's run the server's current one.
TK__PRIVATE bool tk__turn_to_run(tk__mlflow_session *session, const char *const *fields) {
    tk__mlflow_server *server = session->server;
    uint64_t hash = 0;
    for (int i = 0; i < TK__MLFLOW_TIME; i++)
        hash = tk__hash_text(hash + 1, fields[i]);
    if (hash == server->run_hash)
        return true;
    const tk__json *run = tk__find_or_make_run(session, fields);
    server->run_id = tk__format("%s", tk__json_text_at(run, "info.run_id"));
    server->artifact_uri = tk__format("%s", tk__json_text_at(run, "info.artifact_uri"));
    if (!server->run_id.text[0])
        tk__end_session(session, TK__TRY_LATER, "the answer names no run");
    server->run_hash = tk__is_session_well(session) ? hash : 0;
    return tk__is_session_well(session);
}

// Starts an object in the list that the text ends in.
TK__PRIVATE void tk__start_mlflow_entry(tk__mlflow_session *session, const char *name) {
    const tk__bytes *text = &session->text;
    bool is_first = text->size == 0 || text->data[text->size - 1] == '[';
    tk__add_to_call(session, is_first ? "{\"key\":" : ",{\"key\":", name);
}

TK__PRIVATE void tk__add_mlflow_metrics(tk__mlflow_session *session, tk__state_reader entries) {
    tk__mlflow_point point;
    tk__add_to_call(session, ",\"metrics\":[", NULL);
    for (const char *name = tk__take_state_text(&entries);
         name && tk__take_state_value(&entries, &point, sizeof point);
         name = tk__take_state_text(&entries)) {
        tk__text value = tk__exact_number(point.value, "\"");
        tk__text rest = tk__format(",\"value\":%s,\"step\":%lld,\"timestamp\":%lld}", value.text,
                                   (long long)point.step, (long long)point.milliseconds);
        tk__start_mlflow_entry(session, name);
        tk__add_to_call(session, rest.text, NULL);
    }
    tk__add_to_call(session, "]", NULL);
}

// The first text under `name` among the entries, or NULL.
TK__PRIVATE const char *tk__entry_text(tk__state_reader entries, const char *name) {
    for (;;) {
        const char *key = tk__take_state_text(&entries);
        const char *text = key ? tk__take_state_text(&entries) : NULL;
        if (!text || strcmp(key, name) == 0)
            return text;
    }
}

// The value of a param or tag of the run in the last answer, or NULL.
TK__PRIVATE const char *tk__stored_text(const tk__mlflow_session *session, const char *list,
                                        const char *name) {
    const tk__json *items = tk__json_at(session->answer.values, list, TK__JSON_ARRAY);
    if (!items)
        return NULL;
    TK__FOR_ITEMS (item, items) {
        if (strcmp(tk__json_text_at(item, "key"), name) == 0)
            return tk__json_text_at(item, "value");
    }
    return NULL;
}

// Adds those entries that go as tags, or those that go as params. A param can never change, so a
// later value becomes a tag of the same name.
TK__PRIVATE void tk__add_mlflow_texts(tk__mlflow_session *session, tk__state_reader entries,
                                      bool are_params, bool as_tags) {
    tk__state_reader rest = entries;
    tk__add_to_call(session, as_tags ? ",\"tags\":[" : ",\"params\":[", NULL);
    for (;;) {
        const char *name = tk__take_state_text(&rest);
        const char *text = name ? tk__take_state_text(&rest) : NULL;
        if (!text)
            break;
        const char *stored = tk__stored_text(session, "run.data.params", name);
        const char *first = tk__text_or(stored, tk__entry_text(entries, name));
        bool needs_tag = !are_params || strcmp(first, text) != 0 ||
                         tk__stored_text(session, "run.data.tags", name);
        if (as_tags ? needs_tag && !tk__entry_text(rest, name) : first == text) {
            tk__start_mlflow_entry(session, name);
            tk__add_to_call(session, ",\"value\":", text);
            tk__add_to_call(session, "}", NULL);
        }
    }
    tk__add_to_call(session, "]", NULL);
}

TK__PRIVATE void tk__send_mlflow_batch(tk__mlflow_session *session, const char *kind,
                                       tk__state_reader entries) {
    const char *run_id = session->server->run_id.text;
    bool are_params = strcmp(kind, "params") == 0;
    if (are_params)
        tk__get_from_mlflow(session, "mlflow/runs/get?run_id=", run_id);
    tk__add_to_call(session, "{\"run_id\":", run_id);
    if (are_params)
        tk__add_mlflow_texts(session, entries, true, false);
    if (strcmp(kind, "metrics") == 0)
        tk__add_mlflow_metrics(session, entries);
    else
        tk__add_mlflow_texts(session, entries, are_params, true);
    tk__add_to_call(session, "}", NULL);
    tk__call_mlflow(session, "POST", "mlflow/runs/log-batch");
}

TK__PRIVATE void tk__send_mlflow_status(tk__mlflow_session *session, const char *status,
                                        const char *milliseconds) {
    tk__add_to_call(session, "{\"run_id\":", session->server->run_id.text);
    tk__add_to_call(session, ",\"status\":", status);
    if (strcmp(status, "RUNNING") != 0)
        tk__add_to_call(session, ",\"end_time\":", milliseconds);
    tk__add_to_call(session, "}", NULL);
    tk__call_mlflow(session, "POST", "mlflow/runs/update");
}

// Only ever to the tracking server, whichever other place its answer may name.
TK__PRIVATE void tk__send_mlflow_artifact(tk__mlflow_session *session, const char *path) {
    const char *uri = session->server->artifact_uri.text;
    const char *root = tk__starts_with(uri, "mlflow-artifacts:/") ? strchr(uri, '/') + 1 : "/";
    root += tk__starts_with(root, "//") ? 2 : 0;
    if (root[0] == '/')
        tk__end_session(session, TK__REFUSED,
                        "the server does not store this run's artifacts (--serve-artifacts)");
    if (!session->delivery->path)
        tk__end_session(session, TK__REFUSED, "an artifact's file is gone");
    tk__add_url_encoded(session->tk, &session->text, root, "/%");
    tk__add_to_call(session, "/", NULL);
    tk__add_url_encoded(session->tk, &session->text, path, "/");
    tk__call_mlflow(session, "PUT", "mlflow-artifacts/artifacts/");
}

TK__PRIVATE tk__verdict tk__deliver_to_mlflow(tk__delivery *delivery, void *server) {
    tk__mlflow_session session = TK__ZERO;
    session.tk = delivery->tk;
    session.delivery = delivery;
    session.server = (tk__mlflow_server *)server;
    tk__state_reader entries = {delivery->note, delivery->note_size};
    const char *fields[TK__MLFLOW_FIELDS];
    for (int i = 0; i < TK__MLFLOW_FIELDS; i++)
        fields[i] = tk__take_state_text(&entries);
    const char *kind = fields[TK__MLFLOW_KIND];
    // A power cut can leave a note short or zeroed. Another's note is not ours to set aside.
    if (!tk__starts_with(TK__MLFLOW_FORMAT, delivery->note))
        tk__end_session(&session, TK__TRY_LATER, "the folder holds records of another kind");
    else if (!kind || !kind[0])
        tk__end_session(&session, TK__REFUSED, "a record on the disk is damaged");
    else if (tk__turn_to_run(&session, fields) && strcmp(kind, "status") == 0)
        tk__send_mlflow_status(&session, entries.at, fields[TK__MLFLOW_TIME]);
    else if (strcmp(kind, "artifact") == 0)
        tk__send_mlflow_artifact(&session, entries.at);
    else
        tk__send_mlflow_batch(&session, kind, entries);
    tk__forget_answer(&session);
    tk__bytes_free(session.tk, &session.text);
    return session.verdict;
}
