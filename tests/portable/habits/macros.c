// The header after the macros that other headers are known for. It must leave them as they were.
#ifndef __cplusplus
#include <complex.h> // I and complex
#include <iso646.h>
#include <stdnoreturn.h>
#else
#include <algorithm> // C++'s own headers do not all survive min and max
#include <cmath>
#endif

// Windows
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define near
#define far
#define pascal
#define small char
#define hyper long long
#define interface struct
#define IN
#define OUT
#define OPTIONAL
#define CONST const
#define VOID void
#define TEXT(text) text
#define TRUE 1
#define FALSE 0
#define ERROR 0
#define DELETE 0x10000

// X11
#define None 0L
#define Bool int
#define Status int
#define Success 0

// Apple and Unreal
#define check(condition) host_assert(condition)
#define verify(condition) host_assert(condition)
#define require(condition, label) host_assert(condition)
#define nil 0

// Qt
#define signals public
#define slots
#define emit
#define forever for (;;)

// Arduino, and anybody
#define bit(place) (1UL << (place))
#define DEFAULT 1
#define INPUT 0
#define OUTPUT 1
#define DEBUG 1
#define BOOL int
#define INT int
#define FLOAT float
#define DOUBLE double
#define PI 3.14159
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "trains.h"

#if !defined(min) || !defined(max) || !defined(small) || !defined(signals) || !defined(slots)
#error "the header has taken a macro away"
#endif

int main(void) {
    return !trains();
}
