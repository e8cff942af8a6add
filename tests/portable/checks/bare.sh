# A chip without an operating system, and the dry runs that size its buffer.

chip=tests/portable/cortex_m

# All that the library may ask of the C library, besides libm and the compiler's own helpers.
allowed='mem(chr|cmp|cpy|move|set)|str(n?cmp|n?cpy|r?chr|c?spn|len|pbrk|str|tou?ll?)|qsort|bsearch|__errno|__aeabi_.*'
forbidden='alloc|free|sbrk|printf|scanf|dtoa|strtod|puts|putc|fopen|fclose|fflush|_write|_read|sinit|time|clock|getenv|signal|pthread'

# cortex_m BOARD CPU_FLAG...
cortex_m() {
    board=$1
    shift
    compiler="arm-none-eabi-gcc -std=c11 -mthumb $* -Wall -Wextra -Werror -Wno-misleading-indentation -I."
    clang -DTRAINKIT_STATIC -I. $chip/dry_run.c -o "$work/dry_run" $libraries &&
        size=$("$work/dry_run") &&
        $compiler -Os -DTRAINKIT_STATIC -DBUFFER_SIZE="$size" -ffunction-sections -fdata-sections \
            $chip/chip.c $chip/board.c -nostartfiles -T $chip/board.ld -Wl,--gc-sections \
            -o "$work/chip" -lm &&
        arm-none-eabi-size -A "$work/chip" &&
        arm-none-eabi-nm -j "$work/chip" >"$work/symbols" && grep -qx memcpy "$work/symbols" &&
        ! grep -v '^tk_' "$work/symbols" | grep -v '^board_' | grep -E "$forbidden" &&
        offer sh $chip/emulate.sh "$board" "$work/chip" &&
        sh "$checkpoints/$name.command" load "$checkpoints/$name.safetensors"
}

# The same holds for every function of the header, whether the chip's program calls it or not.
needs_no_system() {
    arm-none-eabi-gcc -std=c11 -mthumb -mcpu=cortex-m0 -DTRAINKIT_NO_OS -DTRAINKIT_IMPLEMENTATION \
        -xc -c trainkit.h -o "$work/trainkit.o" &&
        arm-none-eabi-nm -j --defined-only "$(arm-none-eabi-gcc -print-file-name=libm.a)" \
            "$(arm-none-eabi-gcc -print-libgcc-file-name)" | grep . >"$work/mathematics" &&
        arm-none-eabi-nm -j -u "$work/trainkit.o" >"$work/wanted" && grep -qx memcpy "$work/wanted" &&
        ! grep -vxFf "$work/mathematics" "$work/wanted" | grep -Evx "$allowed"
}

own_printf() {
    cc -std=c11 -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -Isrc \
        tests/portable/own_printf.c -o "$work/own_printf" -lm && "$work/own_printf"
}

sizes_hold_on_32_bits() {
    count=$(is_full && echo 900 || echo 18)
    build="clang -DTRAINKIT_STATIC -I. tests/portable/buffer_sizes.c $libraries"
    $build -o "$work/wide" && $build --target=i686-linux-gnu -static -o "$work/narrow" &&
        "$work/wide" "$count" >"$work/sizes" &&
        timeout 3600 $(i686_emulator) "$work/narrow" <"$work/sizes"
}

example() {
    clang -DTRAINKIT_STATIC -I. examples/fixed_buffer.c -o "$work/example" $libraries && "$work/example"
}

arm="arm-none-eabi-gcc qemu-system-arm clang"
check cortex-m4 "$arm" cortex_m mps2-an386 -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16
! is_full || check cortex-m3 "$arm" cortex_m mps2-an385 -mcpu=cortex-m3
! is_full || check needs-no-system arm-none-eabi-gcc needs_no_system
check own-printf cc own_printf
check buffer-sizes "clang i686-linux-gnu-gcc qemu-i386" sizes_hold_on_32_bits
check buffer-example clang example
