// The two files of an MLPerf training submission: the log's lines, and the system's description.
#pragma once

#include "base/clock.h"
#include "base/cpu.h"
#include "formats/json_write.h"

// Adds a line to the log. `value` is JSON, and `metadata` the members of a JSON object.
TK__PRIVATE void tk__add_mllog(tk_context *tk, tk__bytes *log, const char *key, const char *value,
                               const char *metadata) {
    const char *type = strstr(key, "_start")  ? "INTERVAL_START"
                       : strstr(key, "_stop") ? "INTERVAL_END"
                                              : "POINT_IN_TIME";
    tk__text head = tk__format(":::MLLOG {\"namespace\": \"\", \"time_ms\": %lld, "
                               "\"event_type\": \"%s\", \"key\": \"%s\", \"value\": ",
                               (long long)(tk__unix_seconds() * 1000), type, key);
    tk__bytes_add_text(tk, log, head.text);
    tk__bytes_add_text(tk, log, value);
    tk__bytes_add_text(tk, log, tk__format(", \"metadata\": {%s}}\n", metadata).text);
}

TK__PRIVATE void tk__add_mllog_text(tk_context *tk, tk__bytes *log, const char *key,
                                    const char *text) {
    tk__bytes json = TK__ZERO;
    tk__json_add_string(tk, &json, text);
    tk__bytes_add(tk, &json, "", 1);
    if (!tk_failed(tk))
        tk__add_mllog(tk, log, key, (const char *)json.data, "");
    tk__bytes_free(tk, &json);
}

TK__PRIVATE void tk__add_mllog_count(tk_context *tk, tk__bytes *log, const char *key,
                                     uint64_t count) {
    tk__add_mllog(tk, log, key, tk__format("%llu", (unsigned long long)count).text, "");
}

// "CPU" where the system does not tell.
TK__PRIVATE tk__text tk__cpu_model_name(void) {
    tk__text line = tk__system_line("/proc/cpuinfo", "model name");
    const char *name = line.text + strspn(line.text, "\t :");
    return tk__format("%s", name[0] ? name : "CPU");
}

typedef struct tk__mlperf_system {
    const char *submitter;
    const char *division;
    const char *status;
    const char *name;
} tk__mlperf_system;

TK__PRIVATE void tk__add_mlperf_field(tk_context *tk, tk__bytes *json, const char *key,
                                      const char *value) {
    tk__bytes_add_text(tk, json, tk__format("%s\n    \"%s\": ", json->size ? "," : "{", key).text);
    tk__json_add_string(tk, json, value);
}

// The rules want every field, and let the submitter fill in those that a program cannot know.
TK__PRIVATE void tk__describe_mlperf_system(tk_context *tk, const tk__mlperf_system *system,
                                            tk__bytes *json) {
    static const char *const blanks[] = {
        "host_processors_per_node",
        "host_processor_vcpu_count",
        "host_processor_frequency",
        "host_processor_caches",
        "host_processor_interconnect",
        "host_memory_configuration",
        "host_storage_type",
        "host_storage_capacity",
        "host_networking",
        "host_networking_topology",
        "accelerator_model_name",
        "accelerator_host_interconnect",
        "accelerator_frequency",
        "accelerator_on-chip_memories",
        "accelerator_memory_configuration",
        "accelerator_memory_capacity",
        "accelerator_interconnect",
        "accelerator_interconnect_topology",
        "cooling",
        "hw_notes",
        "other_software_stack",
        "sw_notes",
    };
    tk__text memory = tk__system_line("/proc/meminfo", "MemTotal:");
    tk__text kernel = tk__system_line("/proc/sys/kernel/osrelease", "");
    tk__add_mlperf_field(tk, json, "submitter", system->submitter);
    tk__add_mlperf_field(tk, json, "division", system->division);
    tk__add_mlperf_field(tk, json, "status", system->status);
    tk__add_mlperf_field(tk, json, "system_name", system->name);
    tk__add_mlperf_field(tk, json, "number_of_nodes", tk->job ? "" : "1");
    tk__add_mlperf_field(tk, json, "accelerators_per_node", "0");
    tk__add_mlperf_field(tk, json, "framework", "trainkit.h " TRAINKIT_VERSION);
    tk__add_mlperf_field(tk, json, "host_processor_model_name", tk__cpu_model_name().text);
    tk__add_mlperf_field(tk, json, "host_processor_core_count",
                         tk__format("%d", tk__available_cores()).text);
    tk__add_mlperf_field(tk, json, "host_memory_capacity", memory.text + strspn(memory.text, " "));
    tk__add_mlperf_field(tk, json, "operating_system",
                         tk__format("%s%s", kernel.text[0] ? "Linux " : "", kernel.text).text);
    for (int i = 0; i < TK__COUNT_OF(blanks); i++)
        tk__add_mlperf_field(tk, json, blanks[i], "");
    tk__bytes_add_text(tk, json, "\n}\n");
}
