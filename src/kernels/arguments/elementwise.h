// The kinds of elementwise loops.
#pragma once

#include "api/ops.h"
#include "base/platform.h"

typedef enum tk__arithmetic {
    TK__ADD,
    TK__SUB,
    TK__MUL,
    TK__DIV
} tk__arithmetic;
