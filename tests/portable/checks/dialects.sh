# Compilers and their dialects.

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
        "$@" $flags "$level" -DSYSTEM_HEADERS_FIRST -o "$work/program" -lm -pthread &&
        "$work/program"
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

check gcc-c11 gcc without_warnings -O0 gcc -std=c11
check gcc-c++17 g++ without_warnings -O2 g++ -xc++ -std=c++17
check clang-c11 clang without_warnings -O0 clang -std=c11
check clang-c++17 clang++ without_warnings -O0 clang++ -xc++ -std=c++17
check openmpi "clang++ mpicc.openmpi" with_mpi openmpi
check mpich "clang++ mpicc.mpich" with_mpi mpich
check train-alone cc train_alone
