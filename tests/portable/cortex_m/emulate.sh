#!/bin/sh
# emulate.sh BOARD PROGRAM ARGUMENT...
board=$1
program=$2
shift 2
exec qemu-system-arm -M "$board" -display none -monitor none -serial none -nic none \
    -semihosting-config enable=on,target=native -kernel "$program" -append "$*"
