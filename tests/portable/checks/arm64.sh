# AArch64 with NEON, under qemu. A CPU without SVE is quicker to emulate.

neon() {
    emulator="qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu"
    level=-O2
    # The tests that repeat a run hundreds of times take minutes under qemu, and add no kernel.
    is_full || words="-allocation -conformance -full_disk"
    unit_tests "aarch64-linux-gnu-gcc -std=c11" "$emulator" ops ops_functions ops_images ops_losses \
        ops_matrix ops_slicing op_edges optimizers recurrent networks context &&
        grep -q "sets up to neon" "$log" &&
        exchange aarch64-linux-gnu-gcc "$emulator"
}

check neon "aarch64-linux-gnu-gcc qemu-aarch64" neon
