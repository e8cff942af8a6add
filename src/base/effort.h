// How hard gcc works on each part.
//
// Most of this file sets a run up, checks it or reports on it, and takes longer to optimise than
// it ever runs. The join puts TK__COLD_CODE before such parts, and gcc compiles them as with -Og.
// After TK__HOT_CODE, and after this file, the program's own options hold again.
#pragma once

#include "api/common.h"

// Before version 12, gcc forgets the command line's other options at the pragma.
#if defined(__GNUC__) && __GNUC__ >= 12 && !defined(__clang__) && !defined(__INTEL_COMPILER) &&    \
    defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
// Where the optimiser may reorder sums or fuse them with products, less of it would round
// otherwise.
#if __GCC_IEC_559 > 0 &&                                                                           \
    (!defined(__FP_FAST_FMAF) || (defined(__STRICT_ANSI__) && !defined(__cplusplus)))
#define TK__SPARES_EFFORT 1
#endif
#endif

#ifdef TK__SPARES_EFFORT
#pragma GCC push_options
#define TK__HOT_CODE _Pragma("GCC pop_options") _Pragma("GCC push_options")
#define TK__COLD_CODE _Pragma("GCC optimize(\"Og\")")
#else
#define TK__HOT_CODE
#define TK__COLD_CODE
#endif
