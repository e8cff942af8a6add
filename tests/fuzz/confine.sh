#!/bin/sh
# Copies the object file $1 to $2, with its calls to the system sent to the guards in fuzzer.c.
set -eu
renames=
for call in fopen open opendir mkdir remove rename link symlink chmod; do
    renames="$renames --redefine-sym $call=confined_$call"
done
objcopy $renames --redefine-sym posix_spawnp=refused_process \
    --redefine-sym pthread_create=refused_thread "$1" "$2"

# A new way to the disk, the network or a child needs a guard too.
paths='f?open64|freopen.*|creat.*|.*at|.*at64|unlink|rmdir|truncate.*|mk.*temp.*|chdir'
if nm -u "$2" | grep -Ev ' (.?stat|fstat64|strn?cat|confined_.*|__[a-z]*san.*)$' |
    grep -E " ($paths|socket|v?fork|exec.*|posix_spawn|system|popen)$"; then
    echo "tests/fuzz/fuzzer.c has no guard for these"
    exit 1
fi
