// A file being written about a ledger, and the simplest such file: its data as JSON.
#pragma once

#include "callbacks/memory/ledger.h"
#include "formats/json_write.h"

typedef struct tk__memory_report {
    tk__ledger *ledger;
    const char *error;           // NULL unless memory ran out
    const tk__origin *requester; // NULL unless the request that failed is known
    int64_t request;
    tk__bytes file; // in the ledger's context
} tk__memory_report;

TK__PRIVATE void tk__report_text(tk__memory_report *report, const char *text) {
    tk__bytes_add_text(report->ledger->own, &report->file, text);
}

// For the report's own words and numbers, not for names.
#define tk__report_format(report, ...) tk__report_text(report, tk__format(__VA_ARGS__).text)

// A name may hold any bytes, but that must not cost the report.
TK__PRIVATE tk__text tk__reportable(const char *name) {
    tk__text clean = tk__format("%s", name);
    tk__blank_control_bytes(clean.text);
    for (char *at = clean.text; *at; at += tk__utf8_length(at)) {
        if (tk__utf8_length(at) == 0)
            *at = '?';
    }
    return clean;
}

TK__PRIVATE void tk__report_json_name(tk__memory_report *report, const char *before,
                                      const char *name) {
    tk__report_text(report, before);
    tk__json_add_string(report->ledger->own, &report->file, tk__reportable(name).text);
}

// The items of the lists are [origin, bytes].
TK__PRIVATE void tk__report_json_pair(tk__memory_report *report, const tk__origin *origin,
                                      int64_t bytes) {
    const tk__bytes *file = &report->file;
    bool is_first = file->size == 0 || file->data[file->size - 1] == '[';
    tk__report_format(report, "%s[%d,%lld]", is_first ? "" : ",", origin->number, (long long)bytes);
}

TK__PRIVATE void tk__report_json_totals(tk__memory_report *report) {
    const tk__ledger *ledger = report->ledger;
    tk_context *tk = ledger->state->tk;
    tk__report_format(report,
                      "{\"batch\": %lld, \"in_use\": %zu, \"reserved\": %zu, \"limit\": %zu, "
                      "\"dropped_entries\": %lld",
                      (long long)ledger->state->time.batch, tk->in_use, tk_memory(tk).reserved,
                      tk->heap->limit, (long long)(tk__oldest_entry(ledger) - ledger->trace_start));
    if (report->error)
        tk__report_json_name(report, ",\n\"error\": ", report->error);
    if (report->requester)
        tk__report_format(report, ",\n\"request\": [%d,%lld]", report->requester->number,
                          (long long)report->request);
}

TK__PRIVATE void tk__report_memory_data(tk__memory_report *report) {
    const tk__ledger *ledger = report->ledger;
    tk__report_json_totals(report);
    tk__report_text(report, ",\n\"origins\": [");
    for (int i = 0; i < ledger->origin_count; i++) {
        const tk__origin *origin = ledger->origins[i];
        tk__report_format(report, "%s\n{\"purpose\": \"%s\"", i > 0 ? "," : "",
                          tk__purpose_names[origin->purpose]);
        tk__report_json_name(report, ", \"module\": ", origin->module);
        tk__report_json_name(report, ", \"op\": ", origin->op);
        tk__report_text(report, "}");
    }
    tk__report_text(report, "],\n\"blocks\": [");
    tk__report_json_pair(report, ledger->earlier, ledger->earlier->bytes);
    for (const tk__live_block *live = NULL; (live = tk__next_live(ledger, live));) {
        tk__report_json_pair(report, live->origin, (int64_t)live->block->capacity);
    }
    tk__report_text(report, "],\n\"trace\": [");
    for (int64_t i = tk__oldest_entry(ledger); i < ledger->entry_count; i++) {
        const tk__ledger_entry *entry = tk__entry_at(ledger, i);
        tk__report_json_pair(report, entry->origin, entry->change);
    }
    tk__report_text(report, "]}\n");
}
