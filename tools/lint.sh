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

echo "every public function is named in a test"
for name in $(sed -n 's/^TK_API .*[ *]\(tk_[a-z0-9_]*\)(.*/\1/p' src/api/*.h); do
    grep -qw "$name" tests/unit/*.c || { echo "no test calls $name"; exit 1; }
done

echo "clang-format"
find src examples tests -name '*.[ch]' -o -name '*.cpp' | xargs clang-format --dry-run -Werror

echo "type check: the header as a whole, and each part alone"
strict="-std=c11 -Wall -Wextra -Wconversion -Werror -fsyntax-only"
cc $strict -DTRAINKIT_IMPLEMENTATION -xc trainkit.h
find src -name '*.h' | xargs -P 2 -I PART sh -c "echo '#include \"PART\"' | cc $strict -I. -Isrc -xc -"

echo "clang-tidy"
tidy="clang-tidy --quiet --extra-arg=-fno-caret-diagnostics"
$tidy --header-filter=src/ src/all.h -- -xc -std=c11 -pthread -Isrc -DTRAINKIT_IMPLEMENTATION
find examples tests -name '*.c' |
    xargs -P 2 -I FILE $tidy --header-filter=tests/ FILE -- -std=c11 -pthread -isystem .
$tidy examples/*.cpp -- -std=c++17 -isystem .

echo "ruff and mypy"
"$python_tools/ruff" check --quiet .
"$python_tools/ruff" format --quiet --check .
"$python_tools/mypy" --strict --cache-dir build/mypy tools
