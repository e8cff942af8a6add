# The instruction sets that this CPU may lack or have too many of. Both use the tests of `make test`.

emulated_avx512() {
    make_alone build/unit_tests &&
        clang -std=c11 -Wall -Wextra -O1 -mavx2 -mfma -Wno-psabi -I. -o "$work/unit_tests" \
            -include tests/portable/emulate_avx512.h -DTRAINKIT_DISTRIBUTED \
            -DTRAINKIT_IMPLEMENTATION -xc trainkit.h -xnone build/unit/*.o -lm -pthread &&
        "$work/unit_tests" && grep -q "sets up to avx512" "$log"
}

without_avx() {
    emulator="qemu-x86_64 -cpu Nehalem"
    make_alone build/unit_tests &&
        timeout 600 $emulator build/unit_tests optimizers_follow &&
        grep -q "sets up to scalar" "$log" &&
        cp build/trainkit.o "$work" &&
        exchange cc "$emulator"
}

# The emulation takes minutes, and stands in for what `make test` runs where the CPU has AVX-512.
if is_full || ! grep -qsw avx512vl /proc/cpuinfo; then
    check avx512 "clang /usr/include/simde" emulated_avx512
elif [ -z "$ONLY" ]; then
    report avx512 "skipped (make test runs this CPU's own AVX-512; FULL=1 emulates it too)"
fi
check no-avx qemu-x86_64 without_avx
