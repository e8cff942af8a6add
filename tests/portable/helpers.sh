# What the scripts in checks/ are written with. Each script has a process of its own, and its checks
# run in order. COMPILER and EMULATOR are commands with their flags, and EMULATOR may be "".
out=build/portable
checkpoints=$out/checkpoints
ONLY=${ONLY:-}
FULL=${FULL:-}
export TRAINKIT_NO_SPEED_WARNING=1

# A script or a check may change these.
level=-O1                       # of the implementation; the tests themselves get -O0
switches=-DTRAINKIT_DISTRIBUTED # the unit tests run ranks as threads
libraries="-lm -pthread"
suffix=                         # of programs, such as .exe
words=                          # they choose among the unit tests, as in `make test ONLY=`

is_full() {
    [ "$FULL" = 1 ]
}

# report NAME RESULT
report() {
    echo "$1: $2" | tee "$out/$1.result"
}

# check NAME "TOOLS" COMMAND...
# It is skipped unless all the tools, which are programs or paths, are there. The command runs in a
# subshell, with $name, an empty folder $work, and its output in the file $log.
check() {
    name=$1
    case "$script/$name" in *"$ONLY"*) ;; *) return 0 ;; esac
    for tool in $2; do
        if ! command -v "$tool" >/dev/null && [ ! -e "$tool" ]; then
            report "$name" "skipped (needs $tool)"
            return
        fi
    done
    shift 2
    work=$out/$name
    log=$out/$name.log
    rm -rf "$work"
    mkdir -p "$work"
    if ("$@") >"$log" 2>&1 </dev/null; then
        report "$name" "passed$(sed -n 's/^[0-9]* passed, [0-9]* failed.*/ (&)/p' "$log" | tail -n 1)"
    else
        tail -n 40 "$log"
        report "$name" failed
    fi
}

# implementation "COMPILER": builds $work/trainkit.o, unless this check has it already.
implementation() {
    [ -e "$work/trainkit.o" ] ||
        $1 $level $switches -DTRAINKIT_IMPLEMENTATION -c "$(implementation_file)" -I. -o "$work/trainkit.o"
}

implementation_file() {
    echo '#include "trainkit.h"' >"$work/trainkit.c"
    echo "$work/trainkit.c"
}

# unit_files NAME...: tests/unit/test_NAME.c for each, with the files that they need; with FULL, all.
unit_files() {
    if is_full; then
        ls tests/unit/*.c
        return
    fi
    chosen=$(printf 'tests/unit/test_%s.c\n' "$@")
    echo tests/unit/main.c $chosen
    ! grep -q '"op_checks.h"' $chosen || echo tests/unit/op_checks.c
    ! grep -Eq '"(op_checks|reference).h"' $chosen || ls tests/unit/reference*.c
    ! grep -q '"thread_ranks.h"' $chosen || echo tests/unit/thread_ranks.c
}

# unit_tests "COMPILER" "EMULATOR" NAME...: builds and runs those files of tests, or all with FULL.
# The tests of the task programs say that they are skipped.
unit_tests() {
    compiler=$1
    emulator=$2
    shift 2
    implementation "$compiler" &&
        $compiler -O0 $switches -I. $(unit_files "$@") "$work/trainkit.o" \
            -o "$work/unit_tests$suffix" $libraries &&
        timeout 3600 $emulator "$work/unit_tests$suffix" $words
}

# Prints nothing where the kernel runs 32-bit x86 programs itself, which is many times as fast.
i686_emulator() {
    echo 'int main(void) { return 0; }' | i686-linux-gnu-gcc -static -xc - -o "$work/nothing"
    "$work/nothing" 2>/dev/null || echo qemu-i386
}

# make_alone TARGET...: two scripts may want the same ones.
make_alone() {
    flock "$out/make.lock" make -s "$@"
}

# native_unit_tests NAME...: the same for a check's implementation that links with the objects of
# `make test`, which are compiled only once.
native_unit_tests() {
    objects=$(unit_files "$@" | tr ' ' '\n' | sed 's,^tests/\(.*\)c$,build/\1o,')
    make_alone $objects &&
        cc $objects "$work/trainkit.o" -o "$work/unit_tests" $libraries &&
        timeout 3600 "$work/unit_tests" $words
}

# exchange "COMPILER" "EMULATOR": builds exchange.c with the check's implementation, and offers it.
exchange() {
    implementation "$1" &&
        $1 -O0 $switches -DTK__IMPLEMENTED -I. tests/portable/exchange.c "$work/trainkit.o" \
            -o "$work/exchange$suffix" $libraries &&
        offer $2 "$work/exchange$suffix"
}

# offer COMMAND...: a build of exchange.c trains and writes its checkpoint now. When all the scripts
# have ended, it loads those of the others.
offer() {
    timeout 600 "$@" save "$checkpoints/$name.safetensors" &&
        echo "exec timeout 600 $* \"\$@\"" >"$checkpoints/$name.command"
}
