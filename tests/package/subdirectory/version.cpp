// Prints the version as a text, and then from its numbers.
#include "trainkit.h"

#include <cstdio>

#if TRAINKIT_VERSION_MAJOR < 1
#error "the preprocessor cannot read the version"
#endif

static_assert(__cplusplus >= 201103L, "the target asks for C++11");

int main() {
    std::printf("%s %d.%d.%d\n", TRAINKIT_VERSION, TRAINKIT_VERSION_MAJOR, TRAINKIT_VERSION_MINOR,
                TRAINKIT_VERSION_PATCH);
}
