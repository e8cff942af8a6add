# The size of quickstart, stripped of all that it does not use. `make bench` prints the same figures.
stripped="-DTRAINKIT_STATIC -ffunction-sections -fdata-sections -Wl,--gc-sections -s"

# is_under BYTES: the program trains, and is that small.
is_under() {
    size=$(wc -c <"$work/quickstart")
    echo "$size bytes, and the limit is $1"
    "$work/quickstart" --output_dir "$work/run" && [ "$size" -lt "$1" ]
}

# built_under BYTES FLAG...
built_under() {
    limit=$1
    shift
    gcc "$@" $stripped -I. examples/quickstart.c -o "$work/quickstart" $libraries && is_under "$limit"
}

check size-smallest gcc built_under 400000 -Os -fno-asynchronous-unwind-tables -fno-pie -no-pie
if is_full; then
    check size-O2 gcc built_under 660000 -O2
fi
