// Every SIMD loop, for the instruction set that is being compiled.
#include "kernels/simd/math.h"

#include "kernels/simd/attention.h"
#include "kernels/simd/batch_norm.h"
#include "kernels/simd/depthwise.h"
#include "kernels/simd/dots.h"
#include "kernels/simd/elementwise.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/layer_norm.h"
#include "kernels/simd/pixel_rows.h"
#include "kernels/simd/pooling.h"
#include "kernels/simd/recurrent.h"
#include "kernels/simd/reduce.h"
#include "kernels/simd/resample.h"
#include "kernels/simd/update.h"
#include "kernels/simd/winograd.h"

#include "kernels/vector/end.h"
