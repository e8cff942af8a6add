// Gives the program its macros, its warnings and its floating-point options back.
#pragma once

#include "base/shelter.h"

#pragma pop_macro("signals")
#pragma pop_macro("slots")

#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic pop
#endif

#ifdef _MSC_VER
#pragma warning(pop)
#endif

#if defined(TK__FLOAT_CONTROL)
#pragma float_control(pop)
#elif defined(TK__FLOAT_OPTIONS)
#pragma GCC pop_options
#endif
