// Gives the compiler back to the program as it was.
#pragma once

#include "base/effort.h"

#ifdef TK__SPARES_EFFORT
#pragma GCC pop_options
#endif
