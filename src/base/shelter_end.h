// Gives the program its macros and its floating-point options back.
#pragma once

#include "base/shelter.h"

#pragma pop_macro("signals")
#pragma pop_macro("slots")

#if defined(TK__FLOAT_CONTROL)
#pragma float_control(pop)
#elif defined(TK__FLOAT_OPTIONS)
#pragma GCC pop_options
#endif
