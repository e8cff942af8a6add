// A profile's spans as a Chrome trace: a JSON array with one event on each line.
#pragma once

#include "base/file.h"
#include "formats/json_write.h"
#include "train/profile.h"

#define TK__TRACE_HEAD "[\n"
#define TK__TRACE_TAIL "\n]\n"

// A trace's last event starts so, and has its latest time.
#define TK__TRACE_END "{\"name\": \"end\", \"ph\": \"i\", \"pid\": "

TK__PRIVATE tk__text tk__microseconds_text(int64_t nanoseconds) {
    return tk__format("%lld.%03d", (long long)(nanoseconds / 1000), (int)(nanoseconds % 1000));
}

TK__PRIVATE tk__text tk__trace_span_name(const tk__trace_span *span) {
    if (span->owner)
        return tk__format("%s/%s/event/%s", span->category, span->owner, span->name);
    return span->category ? tk__format("%s/%s", span->category, span->name)
                          : tk__format("%s", span->name);
}

TK__PRIVATE void tk__write_trace_span(tk_context *tk, tk__bytes *json, const tk__trace_span *span) {
    tk__text fields = tk__format(", \"pid\": %d, \"tid\": 0, \"ts\": %s, ", tk->rank,
                                 tk__microseconds_text(span->start).text);
    tk__text arguments = TK__ZERO;
    if (span->category) {
        tk__append(&fields, "\"ph\": \"X\", \"dur\": %s, \"cat\": \"%s\"",
                   tk__microseconds_text(span->end - span->start).text, span->category);
        if (span->batch >= 0)
            tk__append(&arguments, "\"epoch\": %lld, \"batch\": %lld", (long long)span->epoch,
                       (long long)span->batch);
        if (span->value > 0)
            tk__append_item(&arguments, tk__format("\"flops\": %.0f", span->value).text);
    } else {
        tk__append(&fields, "\"ph\": \"C\", \"cat\": \"cpu\"");
        tk__append(&arguments, "\"percent\": %.0f", span->value);
    }
    tk__append(&fields, ", \"args\": {%s}},\n", arguments.text);
    tk__bytes_add_text(tk, json, "{\"name\": ");
    tk__json_add_string(tk, json, tk__trace_span_name(span).text);
    tk__bytes_add_text(tk, json, fields.text);
}

// Leaves the trace in the profile's text.
TK__PRIVATE void tk__write_trace(tk_context *tk, tk_profile *profile) {
    tk__bytes *json = &profile->text;
    json->size = 0;
    tk__text head =
        tk__format(TK__TRACE_HEAD "{\"name\": \"process_name\", \"ph\": \"M\", \"pid\": %d, "
                                  "\"tid\": 0, \"args\": {\"name\": \"trainkit\"}},\n",
                   tk->rank);
    tk__bytes_add_text(tk, json, head.text);
    for (int i = 0; i < profile->span_count && !tk_failed(tk); i++)
        tk__write_trace_span(tk, json, &profile->spans[i]);
    tk__text end = tk__format(
        TK__TRACE_END
        "%d, \"tid\": 0, \"ts\": %s, \"args\": {\"dropped_spans\": %lld}}" TK__TRACE_TAIL,
        tk->rank, tk__microseconds_text(profile->watcher.now).text,
        (long long)profile->dropped_spans);
    tk__bytes_add_text(tk, json, end.text);
}

TK_API const char *tk_profile_trace(tk_profile *profile) {
    tk_context *tk = tk__enter_object(profile, __func__);
    if (!tk)
        return "";
    tk__write_trace(tk, profile);
    return tk__finish_profile_text(tk, profile);
}

TK_API void tk_save_trace(tk_profile *profile, const char *path) {
    tk_context *tk = tk__enter_object(profile, __func__);
    if (!tk)
        return;
    tk__write_trace(tk, profile);
    tk__write_file(tk, path, &profile->text);
}
