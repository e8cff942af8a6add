# 32-bit x86 with the x87's arithmetic, and musl. Both are linked statically.
libraries="-static -lm -pthread"

# In gcc's own dialect floats may stay wider than they are. The tests' own sums must not.
i686() {
    implementation "i686-linux-gnu-gcc -Wall -Wextra -Wconversion -Wno-misleading-indentation -Werror" || return
    emulator=$(i686_emulator)
    unit_tests "i686-linux-gnu-gcc -msse2 -mfpmath=sse" "$emulator" small_systems op_edges ops_losses \
        recurrent checkpoints &&
        exchange i686-linux-gnu-gcc "$emulator"
}

musl() {
    is_full || level=-O0 # which also has the largest stack frames
    unit_tests "musl-gcc -std=c11" "" small_systems context loader saver http &&
        exchange musl-gcc ""
}

check i686 i686-linux-gnu-gcc i686
check musl musl-gcc musl
