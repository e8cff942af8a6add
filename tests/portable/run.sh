#!/bin/sh
# Other compilers and instruction sets. A check whose tools are missing is counted as skipped.
set -u
out=build/portable
mkdir -p $out
rm -f $out/*.result

# check NAME "TOOLS" COMMAND...
check() {
    name=$1
    tools=$2
    shift 2
    result=passed
    for tool in $tools; do
        command -v "$tool" >/dev/null || [ -e "$tool" ] || result="skipped (needs $tool)"
    done
    if [ "$result" = passed ] && ! "$@" >"$out/$name.log" 2>&1; then
        result=failed
        tail -n 40 "$out/$name.log"
    fi
    echo "$name: $result" | tee "$out/$name.result"
}

# without_warnings LEVEL COMPILER...
# Some of gcc's warnings come only from its optimiser, so one order is built and run at LEVEL.
# For C at -O2, .ci/run sees to them. gcc is slow to judge indentation, which `make lint` has it do.
without_warnings() {
    level=$1
    shift
    flags="-Wall -Wextra -Wconversion -Wshadow -pedantic -Werror -I. tests/portable/include_order.c"
    [ "$1" != gcc ] || flags="$flags -Wno-misleading-indentation"
    "$@" $flags -fsyntax-only -pthread &&
        "$@" $flags -fsyntax-only -DSYSTEM_HEADERS_FIRST -DTRAINKIT_STATIC -DTRAINKIT_NO_THREADS &&
        "$@" $flags -fsyntax-only -DSYSTEM_HEADERS_FIRST -DTRAINKIT_DISTRIBUTED &&
        "$@" $flags "$level" -DSYSTEM_HEADERS_FIRST -o "$out/$name" -lm -pthread &&
        "$out/$name"
}

# with_mpi NAME: as C++ without MPI's bindings, and without threads.
with_mpi() {
    includes=$("mpicc.$1" -show | tr ' ' '\n' | sed -n 's/^-I/-isystem /p')
    clang++ -xc++ -std=c++17 -Wall -Wextra -Wconversion -Wshadow -pedantic -Werror -fsyntax-only \
        $includes -DTRAINKIT_MPI -DTRAINKIT_NO_THREADS -I. tests/portable/include_order.c
}

# The registry, with TRAINKIT_STATIC and with stb_image.h if there is one.
train_alone() {
    cc -DTRAINKIT_STATIC -I. examples/train.c -o "$out/$name" -lm -pthread &&
        rm -rf "$out/$name.run" &&
        "$out/$name" examples/configs/argmax.json --output_dir "$out/$name.run"
}

# unit_tests ISA MAKE_ARGUMENTS...
unit_tests() {
    isa=$1
    shift
    make -s test BUILD="$out/$name" "$@" && grep -q "sets up to $isa" "$out/$name.log"
}

# Only the implementation differs from that of `make test`.
emulated_avx512() {
    make -s build/unit_tests &&
        clang -std=c11 -Wall -Wextra -O1 -mavx2 -mfma -Wno-psabi -I. -o "$out/$name" \
            -include tests/portable/emulate_avx512.h -DTRAINKIT_DISTRIBUTED \
            -DTRAINKIT_IMPLEMENTATION -xc trainkit.h -xnone build/unit/*.o -lm -pthread &&
        "$out/$name" && grep -q "sets up to avx512" "$out/$name.log"
}

without_avx() {
    make -s build/unit_tests &&
        qemu-x86_64 -cpu Nehalem build/unit_tests optimizers_follow &&
        grep -q "sets up to scalar" "$out/$name.log"
}

{
    # The tests that repeat a run hundreds of times take minutes under qemu, and add no kernel.
    # A CPU without SVE is quicker to emulate.
    check neon "aarch64-linux-gnu-gcc qemu-aarch64" unit_tests neon ONLY="-allocation -conformance -full_disk" \
        CC=aarch64-linux-gnu-gcc RUN="qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu"
} &
check gcc-c11 gcc without_warnings -O0 gcc -std=c11
check gcc-c++17 g++ without_warnings -O2 g++ -xc++ -std=c++17
check clang-c11 clang without_warnings -O0 clang -std=c11
check clang-c++17 clang++ without_warnings -O0 clang++ -xc++ -std=c++17
check openmpi "clang++ mpicc.openmpi" with_mpi openmpi
check mpich "clang++ mpicc.mpich" with_mpi mpich
check train-alone cc train_alone
check avx512 "clang /usr/include/simde" emulated_avx512
check no-avx qemu-x86_64 without_avx
wait

count() {
    cat $out/*.result | grep -c ": $1"
}
echo "$(count passed) passed, $(count failed) failed, $(count skipped) skipped"
[ "$(count failed)" = 0 ]
