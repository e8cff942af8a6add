# The tests of tests/faults/ that `make test` cannot hold: they need a linker with --wrap, or 20 GB.

# whole_runs BUILD_FOLDER FLAGS...
whole_runs() {
    objects="$1/trainkit.o $1/unit/main.o"
    folder=$1
    shift
    wraps=$(sed -En 's/^(FAILING|WRAP)\([^,]*, ([a-z_]*),.*/-Wl,--wrap=\2/p' tests/faults/failing_files.c)
    make_alone BUILD="$folder" ${1:+CFLAGS="$*"} $objects &&
        cc -std=c11 -Wall -Wextra -Wno-misleading-indentation "$@" $switches -I. tests/faults/test_whole_runs.c \
            tests/faults/whole_runs.c tests/faults/remote_run.c tests/faults/failing_files.c \
            tests/faults/no_pool.c tests/faults/test_getpid.c $objects $wraps -o "$work/tests" $libraries &&
        STRIDE=$(is_full && echo 1 || echo 13) timeout 3600 "$work/tests"
}

huge_tensors() {
    make_alone build/trainkit.o build/unit/main.o &&
        cc -std=c11 -Wall -Wextra $switches -I. tests/faults/test_huge_tensors.c \
            build/trainkit.o build/unit/main.o -o "$work/tests" $libraries &&
        timeout 3600 "$work/tests"
}

# Prints what the machine lacks for those, if anything.
lack_of_room() {
    memory=$(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo)
    limit=$(grep -s '[0-9]' /sys/fs/cgroup/memory.max)
    disk=$(df -Pk "${TMPDIR:-/tmp}" | awk 'NR == 2 { print $4 }')
    if [ "${memory:-0}" -lt 20000000 ] || [ "${limit:-20000000000}" -lt 20000000000 ]; then
        echo "20 GB of free memory"
    elif [ "$disk" -lt 10000000 ]; then
        echo "10 GB of disk"
    fi
}

check failing-runs "cc /proc/self/fd" whole_runs build
if is_full; then
    check failing-runs-asan "cc /proc/self/fd" whole_runs build/asan \
        -Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
    lack=$(lack_of_room)
    if [ -n "$lack" ]; then
        report huge-tensors "skipped (needs $lack)"
    else
        check huge-tensors cc huge_tensors
    fi
fi
