# Windows, through mingw-w64 and under wine.

mingw=x86_64-w64-mingw32
here=tests/portable/windows
export WINEPREFIX="$PWD/build/wine" WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=" # it would offer to download the first two
unset DISPLAY WAYLAND_DISPLAY

header_orders() {
    flags="-Wall -Wextra -Wconversion -Wshadow -pedantic -Werror -Wno-misleading-indentation"
    flags="$flags -fsyntax-only -I. $switches $here/order.c"
    $mingw-gcc -std=c11 -DWINDOWS_FIRST -DUNICODE $flags &&
        $mingw-g++ -xc++ -std=c++17 $flags || return
    is_full || return 0
    $mingw-gcc -std=c11 -DTRAINKIT_NO_THREADS -DUNICODE $flags &&
        $mingw-gcc -std=c11 -DTRAINKIT_NO_FILES $flags &&
        $mingw-g++ -xc++ -std=c++17 -DWINDOWS_FIRST $flags &&
        $mingw-gcc -std=c11 -DLIKE_MSVC -Wvla -mavx512f -mfma -mxsave $flags \
            -Wno-sign-conversion -Wno-unused-function -Wno-unused-parameter -Wno-unknown-pragmas
}

system_layer() {
    $mingw-gcc -std=c11 -Wall -Wextra -Werror -municode -Isrc $here/layer.c -o "$work/layer.exe" &&
        cd "$work" && timeout 300 wine layer.exe
}

# on_a_terminal "COMMAND": its stderr is a pseudo-terminal, of which wine makes a console.
on_a_terminal() {
    timeout 300 script -qec "stty cols 60 rows 24; $1 >$work/said" /dev/null >"$work/screen"
    status=$?
    cat "$work/said"
    return $status
}

# The tests use POSIX threads; the library does not, which the programs below show by linking.
unit_tests_under_wine() {
    tests="$(unit_files ops_matrix context safetensors saver loggers log_resume loader hub) $here/posix.c"
    implementation "$mingw-gcc -std=c11" &&
        $mingw-gcc -std=c11 -O0 $switches -D_XOPEN_SOURCE=700 -D_FILE_OFFSET_BITS=64 -I. -I$here -include $here/posix.h \
            $tests $here/test_windows.c "$work/trainkit.o" -o "$work/unit_tests.exe" \
            -static -pthread -Wl,--stack,8388608 &&
        on_a_terminal "wine $work/unit_tests.exe screen_" &&
        timeout 3600 wine "$work/unit_tests.exe" -screen_ $words
}

# A run that is stopped half way and resumed ends with the same weights as a whole one.
quickstart_resumes() {
    $mingw-gcc -std=c11 -DTK__IMPLEMENTED -I. examples/quickstart.c "$work/trainkit.o" \
        -o "$work/quickstart.exe" || return
    set -- timeout 600 wine "$work/quickstart.exe" --num_train_epochs 2 --lr_scheduler_type constant
    "$@" --output_dir "$work/whole" &&
        "$@" --output_dir "$work\\halves" --num_train_epochs 1 &&
        "$@" --output_dir "$work\\halves" 2>&1 | grep "resuming from" &&
        cmp "$work/whole/model.safetensors" "$work/halves/model.safetensors"
}

library() {
    suffix=.exe
    libraries=
    level=-O0
    ! is_full || level=-O2
    is_full || words="-allocation"
    unit_tests_under_wine && quickstart_resumes &&
        exchange "$mingw-gcc -std=c11" "env WINEPREFIX=$WINEPREFIX WINEDEBUG=-all wine"
}

check windows-headers "$mingw-gcc $mingw-g++" header_orders
check windows-layer "$mingw-gcc wine" system_layer
check windows "$mingw-gcc wine script" library

# The console's host outlives its terminal. This ends the processes of our WINEPREFIX alone.
[ ! -d "$WINEPREFIX" ] || wineserver -k || true
