# The ways in which programs include and compile the header. Each check trains, masks with minus
# infinity and detects a NaN. TRAINKIT_STATIC spares the compiler what they do not call.
habits=tests/portable/habits
careful="-Wall -Wextra -Werror -Wno-misleading-indentation -I."

# runs FILE COMPILER...
runs() {
    file=$1
    shift
    "$@" $careful -DTRAINKIT_STATIC "$file" -o "$work/program" $libraries && "$work/program"
}

# twice COMPILER...
twice() {
    runs tests/portable/include_order.c "$@"
}

# The implementation is C++, and those who call it are C and C++.
many_files() {
    clang++ -xc++ $careful -DTRAINKIT_IMPLEMENTATION -DSECOND -c $habits/library.c -o "$work/second.o" &&
        cc $careful $habits/program.c $habits/library.c "$work/second.o" -o "$work/program" $libraries &&
        "$work/program"
}

# Each library has an implementation of its own, and the two are built with other switches.
two_libraries() {
    own="$careful -DTRAINKIT_STATIC -DTRAINKIT_IMPLEMENTATION -c $habits/library.c"
    clang $own -o "$work/first.o" &&
        clang $own -DSECOND -DTRAINKIT_NO_THREADS -o "$work/second.o" &&
        cc $careful $habits/program.c "$work/first.o" "$work/second.o" -o "$work/program" $libraries &&
        "$work/program"
}

# across_files COMPILER...: the implementation is in one file of three.
across_files() {
    "$@" $careful -DTRAINKIT_IMPLEMENTATION -DSECOND -c $habits/library.c -o "$work/second.o" &&
        "$@" $careful $habits/program.c $habits/library.c "$work/second.o" -o "$work/program" $libraries &&
        "$work/program"
}

# fast_unit_tests COMPILER: the tests themselves are built without the flag, to be able to see NaNs.
fast_unit_tests() {
    level="-O2 -ffast-math"
    implementation "$1" && native_unit_tests
}

# No pragma reaches the intrinsics that clang has read already.
warns_of_early_intrinsics() {
    clang -ffast-math -include immintrin.h $careful -fsyntax-only $habits/slow.c &&
        grep -q "warning: .*before immintrin.h" "$log"
}

# warns COUNT FLAG...: how often a build says that it will be slow.
warns() {
    count=$1
    shift
    runs $habits/slow.c clang "$@" >"$work/printed" 2>"$work/errors" &&
        [ ! -s "$work/errors" ] && [ "$(grep -c "will be slow" "$work/printed")" = "$count" ]
}

speed_warning() {
    unset TRAINKIT_NO_SPEED_WARNING
    warns 1 -O0 && ! TRAINKIT_NO_SPEED_WARNING=1 "$work/program" | grep "will be slow" &&
        warns 0 -O0 -DTRAINKIT_NO_SPEED_WARNING && warns 0 -O1
}

check speed-warning clang speed_warning
check many-files "cc clang++" many_files
check two-libraries "cc clang" two_libraries
check macros clang runs $habits/macros.c clang
check all-flags gcc twice gcc -Os -ffast-math -march=native -flto

if is_full; then
    check macros-c++ g++ runs $habits/macros.c g++ -xc++
    check clang-Oz clang twice clang -Oz
    [ "$(uname -m)" != x86_64 ] || check early-intrinsics clang warns_of_early_intrinsics
    for cc in gcc clang; do
        for flags in -O0 -Os "-O2 -ffast-math" "-O3 -march=native"; do
            check "$cc$(echo "$flags" | tr -d ' ')" $cc twice $cc $flags
        done
        check $cc-lto $cc across_files $cc -O2 -flto
        check $cc-fast-math-tests $cc fast_unit_tests $cc
    done
fi
