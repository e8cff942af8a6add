// What the CPU can do, how many cores the process may use, and the floating-point mode.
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

#ifdef TK__X86
#ifdef __GNUC__
#include <cpuid.h>
#endif

// A CPU's wide registers are usable only if the OS saves them too, which XGETBV tells.
TK__PRIVATE tk_isa tk__x86_isa(unsigned leaf1_ecx, unsigned leaf7_ebx, unsigned saved_registers) {
    const unsigned fma_and_avx = 1u << 12 | 1u << 28;
    bool has_avx2 = (leaf1_ecx & fma_and_avx) == fma_and_avx && (leaf7_ebx & 1u << 5);
    if (!has_avx2 || (saved_registers & 0x06) != 0x06)
        return TK_ISA_SCALAR;
    bool has_avx512 = (leaf7_ebx & 1u << 16) && (saved_registers & 0xe6) == 0xe6;
    return has_avx512 ? TK_ISA_AVX512 : TK_ISA_AVX2;
}
#endif

TK__PRIVATE tk_isa tk__detect_isa(void) {
#if defined(TK__EMULATED_AVX512)
    return TK_ISA_AVX512;
#elif defined(TK__X86) && !defined(__GNUC__)
    int leaves[3][4]; // 0, 1 and 7
    __cpuid(leaves[0], 0);
    __cpuid(leaves[1], 1);
    __cpuidex(leaves[2], 7, 0);
    bool has_xgetbv = leaves[0][0] >= 7 && (leaves[1][2] & 1 << 27);
    return tk__x86_isa((unsigned)leaves[1][2], (unsigned)leaves[2][1],
                       has_xgetbv ? (unsigned)_xgetbv(0) : 0);
#elif defined(TK__X86)
    const unsigned has_xgetbv = 1u << 27;
    unsigned leaf1_ecx = 0;
    unsigned leaf7_ebx = 0;
    unsigned saved_registers = 0;
    unsigned unused[3];
    __get_cpuid(1, &unused[0], &unused[1], &leaf1_ecx, &unused[2]);
    __get_cpuid_count(7, 0, &unused[0], &leaf7_ebx, &unused[1], &unused[2]);
    if (leaf1_ecx & has_xgetbv)
        __asm__ volatile("xgetbv" : "=a"(saved_registers), "=d"(unused[0]) : "c"(0));
#ifdef __APPLE__ // it starts to save AVX-512's registers only when a thread first uses them
    saved_registers |= tk__apple_number("hw.optional.avx512f") ? 0xe0u : 0;
#endif
    return tk__x86_isa(leaf1_ecx, leaf7_ebx, saved_registers);
#elif defined(TK__ARM64)
    return TK_ISA_NEON;
#elif defined(TK__SIMD128)
    return TK_ISA_SIMD128;
#else
    return TK_ISA_SCALAR;
#endif
}

// The widest set that `available` includes and `cap` allows.
TK__PRIVATE tk_isa tk__cap_isa(tk_isa available, tk_isa cap) {
    if (cap == TK_ISA_BEST || cap >= available)
        return available;
    return cap < TK_ISA_AVX2 ? TK_ISA_SCALAR : cap;
}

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

// Kernels round to nearest and treat denormals, which are up to a hundred times slower, as zero.
#if defined(TK__X86)
#define TK__KERNEL_FLOAT_MODE 0x9fc0u
#else
#define TK__KERNEL_FLOAT_MODE (1u << 24)
#endif

// Sets this thread's floating-point mode, and returns the one before.
TK__PRIVATE uint64_t tk__swap_float_mode(uint64_t mode) {
#if defined(TK__X86) && !defined(__GNUC__)
    unsigned before = _mm_getcsr();
    _mm_setcsr((unsigned)mode);
    return before;
#elif defined(TK__X86)
    uint32_t before;
    uint32_t after = (uint32_t)mode;
    __asm__ volatile("stmxcsr %0\n\tldmxcsr %1" : "=m"(before) : "m"(after) : "memory");
    return before;
#elif defined(TK__ARM64)
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
    return before;
#else
    return mode;
#endif
}

// Tells the core that this thread is only waiting.
TK__PRIVATE void tk__pause(void) {
#if defined(TK__X86) && !defined(__GNUC__)
    _mm_pause();
#elif defined(TK__X86)
    __asm__ volatile("pause");
#elif defined(TK__ARM64)
    __asm__ volatile("yield");
#endif
}
