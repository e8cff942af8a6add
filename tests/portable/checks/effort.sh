# gcc optimises the cold parts lightly, but only where that can do no harm.

# spares FLAG...
spares() {
    gcc "$@" -Isrc -E -dM -xc src/base/effort.h 2>/dev/null | grep -q TK__SPARES_EFFORT
}

only_when_harmless() {
    spares -O2 && spares -O3 && spares -O2 -mfma -std=c11 &&
        ! spares -O0 && ! spares -Os && ! spares -Ofast && ! spares -O2 -ffast-math &&
        ! spares -O2 -mfma
}

# After the header, a program's code comes out as it does without it.
does_not_leak() {
    cat >"$work/own.c" <<END
static int twice(int x) { return 2 * x; }
int own(const int *x, int n) { int sum = 0; while (n--) sum += twice(x[n]); return sum; }
END
    header="-DTRAINKIT_STATIC -DTRAINKIT_IMPLEMENTATION -include trainkit.h"
    gcc -O2 -c "$work/own.c" -o "$work/alone.o" &&
        gcc -O2 -c "$work/own.c" -o "$work/after.o" $header &&
        objcopy -O binary -j .text "$work/alone.o" && objcopy -O binary -j .text "$work/after.o" &&
        [ -s "$work/alone.o" ] && cmp "$work/alone.o" "$work/after.o"
}

# A part that is renamed would quietly change its level.
rules_name_parts() {
    for rule in $(sed '/^#/d; s/^!//' src/cold_parts.txt); do
        ls -d "src/$rule"* || return
    done
}

check effort-flags gcc only_when_harmless
check effort-leak "gcc objcopy" does_not_leak
check effort-rules "" rules_name_parts
