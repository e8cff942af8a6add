// What the system tells of its CPUs, above all how many cores the process may use.
#pragma once

#include "api/distributed.h"
#include "base/text.h"

#ifdef __APPLE__
// Its own header does not compile under _POSIX_C_SOURCE.
TK__EXTERN_C int sysctlbyname(const char *, void *, size_t *, void *, size_t);

// Zero if this machine has no such number.
TK__PRIVATE int tk__apple_number(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}
#endif

// The first line of a system file that starts with `key`, without the key; or "".
TK__PRIVATE tk__text tk__system_line(const char *path, const char *key) {
    tk__text line;
    tk__text found = TK__ZERO;
    FILE *file = tk__fopen(path, "r");
    if (!file)
        return found;
    while (!found.text[0] && tk__fgets(line.text, sizeof line.text, file)) {
        if (strncmp(line.text, key, strlen(key)) == 0)
            found = tk__format("%s", line.text + strlen(key));
    }
    tk__fclose(file);
    found.text[strcspn(found.text, "\n")] = 0;
    return found;
}

// Whether a list such as "0-3,8" holds `cpu`. With a negative `cpu`, how many it holds.
TK__PRIVATE int tk__count_in_cpu_list(const char *list, long cpu) {
    long count = 0;
    while (*list) {
        char *end;
        long first = strtol(list, &end, 10);
        if (end == list)
            break;
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        count += cpu < 0 ? last - first + 1 : cpu >= first && cpu <= last;
        list = *end == ',' ? end + 1 : end;
    }
    return (int)count;
}

#ifdef TRAINKIT_DISTRIBUTED
TK__PRIVATE bool tk__cpu_lists_overlap(const char *ours, const char *theirs) {
    int left = tk__count_in_cpu_list(ours, -1);
    for (long cpu = 0; left > 0 && cpu < 8192; cpu++) {
        int is_ours = tk__count_in_cpu_list(ours, cpu);
        if (is_ours && tk__count_in_cpu_list(theirs, cpu))
            return true;
        left -= is_ours;
    }
    return !ours[0]; // where affinity is unknown, all may run anywhere
}
#endif

// Hyperthreads share one core's arithmetic units, so a pair of allowed siblings counts once.
TK__PRIVATE int tk__count_cores(const char *allowed) {
    int cores = 0;
    int left = tk__count_in_cpu_list(allowed, -1);
    for (long cpu = 0; left > 0 && cpu < 8192; cpu++) {
        if (!tk__count_in_cpu_list(allowed, cpu))
            continue;
        left--;
        tk__text path =
            tk__format("/sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list", cpu);
        tk__text siblings = tk__system_line(path.text, "");
        long first = siblings.text[0] ? strtol(siblings.text, NULL, 10) : cpu;
        cores += first == cpu || !tk__count_in_cpu_list(allowed, first);
    }
    return cores;
}

// The cores that a cgroup's "QUOTA PERIOD" pays for. "max" and -1 mean no limit.
TK__PRIVATE int tk__cores_in_quota(const char *quota_and_period) {
    char *end;
    long long quota = strtoll(quota_and_period, &end, 10);
    long long period = strtoll(end, NULL, 10);
    return quota > 0 && period > 0 ? (int)tk__min(tk__ceil_div(quota, period), INT_MAX) : INT_MAX;
}

TK__PRIVATE int tk__cgroup_cores(void) {
    tk__text version1 =
        tk__format("%s %s", tk__system_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "").text,
                   tk__system_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "").text);
    int64_t cores = tk__cores_in_quota(version1.text);
    // In version 2 any group between the process's own and the root may set the limit.
    tk__text group = tk__format("/%s", tk__system_line("/proc/self/cgroup", "0::/").text);
    for (char *end = group.text + strlen(group.text); end; end = strrchr(group.text, '/')) {
        *end = 0;
        tk__text path = tk__format("/sys/fs/cgroup%s/cpu.max", group.text);
        cores = tk__min(cores, tk__cores_in_quota(tk__system_line(path.text, "").text));
    }
    return (int)cores;
}

TK__PRIVATE tk__text tk__allowed_cpus(void) {
    return tk__system_line("/proc/self/status", "Cpus_allowed_list:");
}

#ifdef TK__WINDOWS

// The cores with a hyperthread that the process may use, in its group of at most 64.
TK__PRIVATE int tk__allowed_cores(void) {
    struct {
        tk__pointer_bits cpus;
        int kind; // zero for a core
        uint64_t details[2];
    } parts[512];
    tk__dword size = sizeof parts;
    tk__pointer_bits allowed = 0;
    tk__pointer_bits all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    if (!GetLogicalProcessorInformation((struct _SYSTEM_LOGICAL_PROCESSOR_INFORMATION *)parts,
                                        &size))
        return 1;
    int cores = 0;
    for (size_t i = 0; i < size / sizeof parts[0]; i++)
        cores += parts[i].kind == 0 && (allowed == 0 || (parts[i].cpus & allowed));
    return tk__int_or(cores, 1);
}

#define tk__available_cores tk__allowed_cores

#else

TK__PRIVATE int tk__allowed_cores(void) {
    int64_t cores = 1;
#if defined(__APPLE__) // the fast cores only, since a job ends with its slowest thread
    cores = tk__int_or(tk__apple_number("hw.perflevel0.physicalcpu"),
                       tk__apple_number("hw.physicalcpu"));
#elif defined(_SC_NPROCESSORS_ONLN)
    cores = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    int allowed = tk__count_cores(tk__allowed_cpus().text);
    return (int)tk__max(allowed > 0 ? tk__min(cores, allowed) : cores, 1);
}

TK__PRIVATE int tk__available_cores(void) {
    return (int)tk__min(tk__allowed_cores(), tk__cgroup_cores());
}

#endif
