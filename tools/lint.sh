#!/bin/sh
# All static checks. The argument is the folder that holds ruff and mypy.
set -eu
python_tools=$1

echo "trainkit.h matches src/"
sh tools/join.sh | cmp - trainkit.h

echo "each part includes only its own layer and those below"
allowed=
for layer in api base formats kernels tensor nn data models train callbacks config; do
    allowed="$allowed${allowed:+|}$layer"
    if grep -rn '^#include "' "src/$layer" | grep -Ev "\"($allowed)/"; then
        exit 1
    fi
done

# Every part sees the public declarations, so the includes do not show these calls.
echo "no part calls a public function that a higher layer defines"
mkdir -p build
: > build/higher_functions
for layer in config callbacks train models data nn tensor kernels formats base; do
    if grep -rnFwf build/higher_functions "src/$layer" | sed 's|//.*||; s/"[^"]*"//g' |
        grep -Fwf build/higher_functions; then
        exit 1
    fi
    find "src/$layer" -name '*.h' -exec sed -n 's/^TK_API .*[ *]\(tk_[a-z0-9_]*\)(.*/\1/p' {} + \
        >> build/higher_functions
done

echo "only src/base/system/ calls the system for files, folders, variables and sleep"
calls='f(re|d)?open|fclose|fread|fwrite|fgets|f?getc|feof|ferror|clearerr|setvbuf|fseek|ftell|fileno'
calls="$calls|rename|remove|unlink|mkdir|rmdir|opendir|[fl]?stat|statvfs|fsync|ftruncate|flock|chmod"
calls="$calls|(sym|read)?link|getcwd|mmap|madvise|getenv|strerror|u?sleep|nanosleep|select|Sleep"
if grep -rnE "^[^\"/]*(^|[^[:alnum:]_.>\"/])($calls)\(" src | grep -v '^src/base/system/'; then
    exit 1
fi

echo "every public function is named in a test"
for name in $(sed -n 's/^TK_API .*[ *]\(tk_[a-z0-9_]*\)(.*/\1/p' src/api/*.h); do
    grep -qw "$name" tests/unit/*.c tests/interop/mpi/*.c || { echo "no test calls $name"; exit 1; }
done

echo "every public function has a doc comment, and docs/api.md matches the header"
mkdir -p build
sh tools/make_reference.sh > build/api.md
cmp build/api.md docs/api.md || { echo "run make docs"; exit 1; }

echo "the manual's snippets, links and names"
sh tools/check_docs.sh

echo "clang-format"
find src examples tests -name '*.[ch]' -o -name '*.cpp' | xargs clang-format --dry-run -Werror

echo "type check: the header as a whole, and each part alone"
strict="-std=c11 -Wall -Wextra -Wconversion -Werror -fsyntax-only"
# The code for MPI is read too, so this needs an MPI's headers.
mpi_headers=$(${MPICC:-mpicc} -show | tr ' ' '\n' | sed -n 's/^-I/-isystem /p' | tr '\n' ' ')
mpi="-DTRAINKIT_MPI -DTRAINKIT_DISTRIBUTED $mpi_headers"
cc $strict -Wno-misleading-indentation -DTRAINKIT_IMPLEMENTATION -xc trainkit.h
cc $strict $mpi -DTRAINKIT_IMPLEMENTATION -xc trainkit.h
# The intrinsics' header takes longer to read than any part, so it is compiled once.
printf '#ifdef __x86_64__\n#include <immintrin.h>\n#endif\n' > build/intrinsics.h
cc -std=c11 -xc-header build/intrinsics.h -o build/intrinsics.h.gch
alone="cc $strict -Wno-misleading-indentation $mpi -include build/intrinsics.h -I. -Isrc -xc -"
# A part that another includes before all else is read alone there, and needs no turn of its own.
find src -name '*.h' | xargs awk -F '"' '
    FNR == 1 { has_begun = 0 }
    /^(\/\/|#pragma once|$)/ { next }
    !has_begun++ && /^#include "/ { print "src/" $2 }' > build/opening_parts
find src -name '*.h' | grep -vxFf build/opening_parts |
    xargs -P 2 -I PART sh -c "echo '#include \"PART\"' | $alone"

echo "without a switch, the compiler sees nothing that reaches other ranks"
of_ranks='struct tk__(job|group) \{|\btk__(await|exchange)\b|\btk__mpi|\bMPI_'
cc -E -P -DTRAINKIT_DISTRIBUTED -DTRAINKIT_IMPLEMENTATION -xc trainkit.h > build/preprocessed
grep -Eq "$of_ranks" build/preprocessed
cc -E -P -DTRAINKIT_IMPLEMENTATION -xc trainkit.h > build/preprocessed
if grep -E "$of_ranks" build/preprocessed; then
    exit 1
fi

echo "clang-tidy"
tidy="clang-tidy --quiet --extra-arg=-fno-caret-diagnostics"
$tidy --header-filter=src/ src/all.h -- -xc -std=c11 -pthread -Isrc $mpi -DTRAINKIT_IMPLEMENTATION
shared=-DTK__IMPLEMENTED # the implementation has been checked just above
find examples tests -name '*.c' ! -name internals.c ! -name architectures.c ! -name no_pool.c ! -name own_printf.c \
    ! -name board.c ! -name checksums.c |
    xargs -P 2 -I FILE $tidy --header-filter='(examples|tests)/' FILE -- -std=c11 -pthread -isystem . $mpi $shared
$tidy tests/unit/internals.c tests/releases/internals.c tests/unit/architectures.c tests/faults/no_pool.c tests/fuzz/checksums.c -- -std=c11 -pthread -isystem . $mpi
$tidy tests/portable/own_printf.c -- -std=c11 -Isrc
$tidy examples/*.cpp -- -std=c++17 -isystem . $shared

echo "ruff and mypy"
"$python_tools/ruff" check --quiet .
"$python_tools/ruff" format --quiet --check .
"$python_tools/mypy" --strict --cache-dir build/mypy tools
