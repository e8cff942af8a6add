# WebAssembly, through Emscripten and node. Emscripten 3.1.6 would take node's fetch for a browser's.
node="node --no-experimental-fetch"
for_node="-sALLOW_MEMORY_GROWTH -sNODERAWFS -sEXIT_RUNTIME"
suffix=.js
switches=
is_full || level=-O0

# The unit tests keep their files in memory, as in a browser.
unit_tests_in_memory() {
    libraries="tests/portable/webassembly.c -sALLOW_MEMORY_GROWTH -sEXIT_RUNTIME -sASSERTIONS=0"
    for call in $(sed -n 's/.* __wrap_\([a-z_]*\)(.*/\1/p' tests/portable/webassembly.c); do
        libraries="$libraries -Wl,--wrap=$call"
    done
    unit_tests "emcc -DTRAINKIT_NO_THREADS" "$node" "$@"
}

# It fits a stack of 64 KB, the default of newer versions.
quickstart() {
    emcc -DTK__IMPLEMENTED -I. examples/quickstart.c "$work/trainkit.o" -o "$work/quickstart.js" \
        $for_node -sTOTAL_STACK=64KB -sSTACK_OVERFLOW_CHECK=2 &&
        timeout 600 $node "$work/quickstart.js" --output_dir "$work/run" | grep "^accuracy 0.9"
}

tile_multiplies_only_vectors() {
    llvm-objdump -d --disassemble-symbols=tk__gemm_panel_simd128 "$work/trainkit.o" | awk '
        { vectors += /f32x4\.mul/; singles += /f32\.mul/ }
        END { print vectors " f32x4.mul, " singles " f32.mul"; exit !(vectors > 0 && singles == 0) }'
}

with_simd() {
    implementation "emcc -std=c11 -msimd128 -Wall -Wextra -Wconversion -Werror" &&
        tile_multiplies_only_vectors &&
        unit_tests_in_memory ops_functions ops_slicing op_edges optimizers saver small_systems &&
        grep -q "sets up to simd128" "$log" &&
        libraries=$for_node &&
        exchange emcc "$node" &&
        quickstart
}

plain() {
    emcc $level -DTRAINKIT_STATIC -I. tests/portable/exchange.c -o "$work/exchange.js" $for_node &&
        offer $node "$work/exchange.js" &&
        grep -q "with scalar: ok" "$log"
}

# A thread starts only while the main one is idle, so main() must run on another.
with_threads() {
    FULL=
    libraries="-sPROXY_TO_PTHREAD -sINITIAL_MEMORY=512MB -sEXIT_RUNTIME"
    unit_tests "emcc -pthread -msimd128" "$node" context ops_matrix loader borrowing
}

check wasm-simd "emcc node llvm-objdump" with_simd
check wasm-plain "emcc node" plain
! is_full || check wasm-threads "emcc node" with_threads
