# WebAssembly, through Emscripten and node. Without this flag node 18 and later mislead Emscripten 3.1.6.
node="node --no-experimental-fetch"
suffix=.js
switches=
for_node="-sALLOW_MEMORY_GROWTH -sNODERAWFS -sEXIT_RUNTIME"

# The unit tests keep their files in memory, as in a browser.
unit_tests_in_memory() {
    libraries="tests/portable/webassembly.c -sALLOW_MEMORY_GROWTH -sEXIT_RUNTIME -sASSERTIONS=0"
    for call in $(sed -n 's/.* __wrap_\([a-z_]*\)(.*/\1/p' tests/portable/webassembly.c); do
        libraries="$libraries -Wl,--wrap=$call"
    done
    unit_tests "emcc -DTRAINKIT_NO_THREADS" "$node" "$@"
}

# quickstart FLAGS...: as a user builds it.
quickstart() {
    emcc $level -I. examples/quickstart.c -o "$work/quickstart.js" $for_node "$@" &&
        timeout 600 $node "$work/quickstart.js" --output_dir "$work/run" | grep "^accuracy 0.9"
}

# A tile of six rows by two vectors has twelve vector products, and no product of single floats.
tile_is_simd() {
    llvm-objdump -d "$work/trainkit.o" | awk '
        /^[0-9a-f]+ <.*>:$/ { is_inside = /<tk__gemm_panel_simd128>/ }
        is_inside { vectors += /f32x4\.mul/; singles += /f32\.mul/ }
        END { print vectors " f32x4.mul, " singles " f32.mul"; exit !(vectors >= 12 && singles == 0) }'
}

with_simd() {
    implementation "emcc -std=c11 -msimd128 -Wall -Wextra -Wconversion -Werror" &&
        tile_is_simd &&
        unit_tests_in_memory ops ops_functions ops_images ops_losses ops_matrix ops_slicing op_edges \
            optimizers recurrent small_systems &&
        grep -q "sets up to simd128" "$log" &&
        libraries=$for_node &&
        exchange emcc "$node" &&
        quickstart -DTK__IMPLEMENTED "$work/trainkit.o"
}

plain() {
    libraries=$for_node
    level=-O0
    emcc $level -DTRAINKIT_STATIC -I. tests/portable/exchange.c -o "$work/exchange.js" $for_node &&
        offer $node "$work/exchange.js" &&
        grep -q "with scalar: ok" "$log"
}

check wasm-simd "emcc node llvm-objdump" with_simd
check wasm-plain "emcc node" plain
