# Compilers and their dialects.
# gcc takes seconds to judge the indentation, which `make lint` has it do once.
strict="-Wall -Wextra -Wconversion -Wshadow -pedantic -Werror -Wno-misleading-indentation"

# without_warnings "COMPILER" SWITCH...: with FULL it also trains.
without_warnings() {
    compile="$* $strict -I. tests/portable/include_order.c"
    if is_full; then
        $compile -o "$work/program" $libraries && "$work/program"
    else
        $compile -fsyntax-only
    fi
}

# built_by "COMPILER" LEVEL: the unit tests are C, whatever the implementation is.
built_by() {
    level="$2 $strict"
    implementation "$1" && { ! is_full || native_unit_tests; } && exchange cc ""
}

# The tests need C11's atomics and thread-local variables, which tcc lacks, so cc compiles those.
tiny_c() {
    level="-Wall -Werror"
    exchange tcc "" &&
        libraries="$(tcc -print-search-dirs | grep 'libtcc1\.a') $libraries" &&
        tiny_c_tests && grep -q "sets up to scalar" "$log"
}

# tcc's build has no threads, and the tests that need them must be told.
tiny_c_tests() {
    if is_full; then
        switches=-DTRAINKIT_NO_THREADS
        unit_tests cc ""
    else
        native_unit_tests ops optimizers training_runs safetensors
    fi
}

# The declarations alone refuse it, and they need no C library.
refuses_big_endian() {
    ! clang --target=powerpc64-linux-gnu -ffreestanding -fsyntax-only -xc trainkit.h &&
        grep -q "error: .*needs a little-endian CPU" "$log" &&
        clang --target=powerpc64le-linux-gnu -ffreestanding -fsyntax-only -xc trainkit.h
}

# with_mpi NAME: as C++ without MPI's bindings, and without threads.
with_mpi() {
    includes=$("mpicc.$1" -show | tr ' ' '\n' | sed -n 's/^-I/-isystem /p')
    clang++ -xc++ -std=c++17 -Wall -Wextra -Wconversion -Wshadow -pedantic -Werror -fsyntax-only \
        $includes -DTRAINKIT_MPI -DTRAINKIT_NO_THREADS -I. tests/portable/include_order.c
}

# The registry, with TRAINKIT_STATIC and with stb_image.h if there is one.
train_alone() {
    cc -DTRAINKIT_STATIC -I. examples/train.c -o "$work/program" -lm -pthread &&
        "$work/program" examples/configs/argmax.json --output_dir "$work/run"
}

# Each compiler meets each of these in one dialect or another.
last="-pthread"
first="-DSYSTEM_HEADERS_FIRST -DTRAINKIT_DISTRIBUTED"
alone="-DSYSTEM_HEADERS_FIRST -DTRAINKIT_STATIC -DTRAINKIT_NO_THREADS"
for pair in gcc:g++ clang:clang++; do
    cc=${pair%:*}
    cxx=${pair#*:}
    check $cc-c11 $cc without_warnings "$cc -std=c11" $first
    check $cc-c17 $cc without_warnings "$cc -std=c17" $alone
    check $cc-c++11 $cxx without_warnings "$cxx -xc++ -std=c++11" $first
    check $cc-c++14 $cxx without_warnings "$cxx -xc++ -std=c++14" $alone
    check $cc-c++17 $cxx without_warnings "$cxx -xc++ -std=c++17" $last
    check $cc-c++20 $cxx without_warnings "$cxx -xc++ -std=c++20" $first
done

# Some of gcc's warnings come only from its optimiser. For C at -O2, .ci/run sees to them.
check built-by-g++ g++ built_by "g++ -xc++ -std=c++17" -O2
if is_full; then
    check built-by-gcc gcc built_by "gcc -std=c17" -O0
    check built-by-clang clang built_by "clang -std=c11" -O1
    check built-by-clang++ clang++ built_by "clang++ -xc++ -std=c++11" -O0
fi

check tcc "tcc cc" tiny_c
check big-endian clang refuses_big_endian
check openmpi "clang++ mpicc.openmpi" with_mpi openmpi
check mpich "clang++ mpicc.mpich" with_mpi mpich
check train-alone cc train_alone
