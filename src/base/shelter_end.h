// Gives the program its macros and its floating-point options back.
#pragma once

#include "base/shelter.h"

#pragma pop_macro("signals")
#pragma pop_macro("slots")

#ifdef _MSC_VER
#pragma warning(pop)
#endif

#if defined(TK__FLOAT_CONTROL)
#pragma float_control(pop)
#elif defined(TK__FLOAT_OPTIONS)
#pragma GCC pop_options
#endif
