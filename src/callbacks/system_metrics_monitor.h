// Logs the load of the whole machine. The names and the definitions are those of psutil.
#pragma once

#include "api/system_reports.h"
#include "base/cpu.h"
#include "base/file.h"
#include "train/results.h"

typedef struct tk__system_monitor {
    tk_callback base;
    char *disk_path;
    char *stat_path;
    char *memory_path;
    char *network_path;
    double busy_ticks; // at the last reading
    double all_ticks;
    double cpu_percentage;
} tk__system_monitor;

// Reads up to `most` whole numbers that have spaces between them, and returns how many it found.
TK__PRIVATE int tk__read_proc_numbers(const char *text, double *numbers, int most) {
    for (int count = 0; count < most; count++) {
        char *end;
        numbers[count] = (double)strtoull(text, &end, 10);
        if (end == text)
            return count;
        text = end;
    }
    return most;
}

// The share of all CPUs' time since the last reading in which they were busy. The kernel counts in
// hundredths of a second, so between quick batches the last share stands.
TK__PRIVATE bool tk__read_cpu_load(tk__system_monitor *self) {
    double ticks[8]; // user, nice, system, idle, iowait, irq, softirq, steal
    if (tk__read_proc_numbers(tk__system_line(self->stat_path, "cpu ").text, ticks, 8) < 8)
        return false;
    double busy = ticks[0] + ticks[1] + ticks[2] + ticks[5] + ticks[6] + ticks[7];
    double all = busy + ticks[3] + ticks[4];
    if (all > self->all_ticks) {
        double share = (busy - self->busy_ticks) / (all - self->all_ticks);
        self->cpu_percentage = 100 * fmin(fmax(share, 0), 1);
        self->busy_ticks = busy;
        self->all_ticks = all;
    }
    return true;
}

TK__PRIVATE void tk__log_system_value(tk_trainer *trainer, const char *group, const char *name,
                                      double value) {
    tk_log_metric(trainer, tk__format("%s_%s", group, name).text, value);
}

TK__PRIVATE void tk__log_system_memory(tk_trainer *trainer, const char *path) {
    // A line's start, and our name for it.
    static const char *const keys[][2] = {
        {"MemTotal:", "total"},    {"MemAvailable:", "available"}, {"Cached:", "cached"},
        {"SReclaimable:", NULL},   {"MemFree:", "free"},           {"Active:", "active"},
        {"Inactive:", "inactive"}, {"Buffers:", "buffers"},        {"Shmem:", "shared"},
        {"Slab:", "slab"},
    };
    enum {
        total,
        available,
        cached,
        reclaimable
    };
    double kibibytes[TK__COUNT_OF(keys)] = {0};
    bool is_known[TK__COUNT_OF(keys)] = {false};
    FILE *file = tk__fopen(path, "r");
    if (!file)
        return;
    for (tk__text line; tk__fgets(line.text, sizeof line.text, file);) {
        for (int i = 0; i < TK__COUNT_OF(keys); i++) {
            if (tk__starts_with(line.text, keys[i][0]))
                is_known[i] = tk__read_proc_numbers(strchr(line.text, ':') + 1, &kibibytes[i], 1);
        }
    }
    tk__fclose(file);
    kibibytes[cached] += kibibytes[reclaimable];
    for (int i = 0; i < TK__COUNT_OF(keys); i++) {
        if (is_known[i] && keys[i][1])
            tk__log_system_value(trainer, "cpu_memory", keys[i][1], 1024 * kibibytes[i]);
    }
    if (kibibytes[total] == 0 || !is_known[available])
        return;
    double used = fmax(kibibytes[total] - kibibytes[available], 0);
    tk_log_metric(trainer, "cpu_memory_used", 1024 * used);
    tk_log_metric(trainer, "cpu_memory_percent", 100 * used / kibibytes[total]);
}

TK__PRIVATE void tk__log_system_disk(tk_trainer *trainer, const char *path) {
    tk__disk_space disk;
    if (!tk__measure_disk(path, &disk))
        return;
    tk_log_metric(trainer, "disk_memory_total", disk.total);
    tk_log_metric(trainer, "disk_memory_used", disk.used);
    tk_log_metric(trainer, "disk_memory_free", disk.available);
    tk_log_metric(trainer, "disk_memory_percent",
                  100 * disk.used / fmax(disk.used + disk.available, 1));
}

// Each interface has a line: its name, a colon, eight counts for receiving and eight for sending.
TK__PRIVATE void tk__log_system_network(tk_trainer *trainer, const char *path) {
    static const char *const names[2][4] = {{"bytes_recv", "packets_recv", "errin", "dropin"},
                                            {"bytes_sent", "packets_sent", "errout", "dropout"}};
    double totals[16] = {0};
    bool is_known = false;
    FILE *file = tk__fopen(path, "r");
    if (!file)
        return;
    for (tk__text line; tk__fgets(line.text, sizeof line.text, file);) {
        const char *colon = strrchr(line.text, ':');
        double counts[16];
        if (!colon || tk__read_proc_numbers(colon + 1, counts, 16) < 16)
            continue;
        is_known = true;
        for (int i = 0; i < 16; i++)
            totals[i] += counts[i];
    }
    tk__fclose(file);
    for (int way = 0; is_known && way < 2; way++) {
        for (int i = 0; i < 4; i++)
            tk__log_system_value(trainer, "network", names[way][i], totals[8 * way + i]);
    }
}

TK__PRIVATE void tk__system_monitor_event(tk_state *state, tk_event event, void *user) {
    tk__system_monitor *self = (tk__system_monitor *)user;
    if (event == TK_EVENT_INIT)
        tk__read_cpu_load(self);
    if (state->is_sanity_check ||
        (event != TK_EVENT_BATCH_START && event != TK_EVENT_EVAL_BATCH_START &&
         event != TK_EVENT_PREDICT_BATCH_START))
        return;
    if (tk__read_cpu_load(self))
        tk_log_metric(state->trainer, "cpu_percentage", self->cpu_percentage);
    tk__log_system_memory(state->trainer, self->memory_path);
    tk__log_system_disk(state->trainer, self->disk_path);
    tk__log_system_network(state->trainer, self->network_path);
}

TK__PRIVATE void tk__system_monitor_destroy(tk_context *tk, void *user) {
    const tk__system_monitor *self = (const tk__system_monitor *)user;
    tk__free(tk, self->disk_path);
    tk__free(tk, self->stat_path);
    tk__free(tk, self->memory_path);
    tk__free(tk, self->network_path);
}

TK_API tk_callback *tk_system_metrics_monitor(tk_context *tk,
                                              const tk_system_metrics_monitor_desc *desc) {
    TK__OPTIONS(tk_system_metrics_monitor_desc, options, desc);
    tk__enter(tk, __func__);
    tk__system_monitor *self = TK__NEW_CALLBACK(tk, tk__system_monitor, "SystemMetricsMonitor",
                                                TK__TURN_CALLBACK, tk__system_monitor_event);
    if (!self)
        return NULL;
    const char *proc = tk__text_or(options.proc_folder, "/proc");
    self->base.destroy = tk__system_monitor_destroy;
    self->disk_path = tk__copy_text(tk, tk__text_or(options.disk_path, "/"));
    self->stat_path = tk__concatenate(tk, proc, "/", "stat");
    self->memory_path = tk__concatenate(tk, proc, "/", "meminfo");
    self->network_path = tk__concatenate(tk, proc, "/", "net/dev");
    return (tk_callback *)tk__finish_object(tk, self);
}
