// The types and constants that the SIMD loops share with their callers.
#pragma once

#include "base/random.h"
#include "kernels/arguments/elementwise.h"
#include "kernels/arguments/gemm.h"
#include "kernels/arguments/norm.h"
#include "kernels/arguments/recurrent.h"
#include "kernels/arguments/update.h"
#include "kernels/arguments/window.h"
#include "kernels/arguments/winograd.h"
