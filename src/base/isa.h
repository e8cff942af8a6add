// Which instruction set the CPU has, and the instructions that set its floating-point mode or let
// it wait.
#pragma once

#include "base/cpu.h"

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
