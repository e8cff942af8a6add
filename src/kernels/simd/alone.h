// Lets an editor or a linter read one file of loops by itself, as plain C. The join leaves this
// part out.
#pragma once

#ifndef tk__isa
#include "kernels/vector/scalar.h"
#include "kernels/arguments/all.h"
#ifndef TK__READING_MATH
#include "kernels/simd/math.h"
#endif
#endif
