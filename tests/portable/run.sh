#!/bin/sh
# Other compilers and platforms: runs the scripts in checks/, two at a time, with the functions of
# helpers.sh. ONLY=word selects the checks whose own names or scripts' names hold that word, and
# FULL=1 runs all the unit tests where a selection is the default.
set -u
. tests/portable/helpers.sh

if [ $# = 1 ]; then
    script=$(basename "$1" .sh)
    . "$1"
    touch "$out/$script.ended"
    exit
fi

# loads_others TARGET
loads_others() {
    others=$(ls "$checkpoints"/*.safetensors | grep -vxF "$checkpoints/$1.safetensors")
    sh "$checkpoints/$1.command" load $others
}

rm -rf "$out"/*.result "$out"/*.ended "$checkpoints"
mkdir -p "$checkpoints"
ls tests/portable/checks/*.sh | xargs -n 1 -P 2 sh "$0"

for script in $(basename -s .sh tests/portable/checks/*.sh); do
    [ -e "$out/$script.ended" ] || report "$script.sh" "failed (the script did not reach its end)"
done

ONLY=
if [ "$(ls "$checkpoints" | grep -c '\.safetensors$')" -gt 1 ]; then
    for target in $(ls "$checkpoints" | sed -n 's/\.command$//p'); do
        check "$target-loads-others" "" loads_others "$target"
    done
fi

count() {
    cat "$out"/*.result 2>/dev/null | grep -c ": $1"
}
echo "$(count passed) passed, $(count failed) failed, $(count skipped) skipped"
[ "$(count failed)" = 0 ] && [ "$(count '')" -gt 0 ]
