// Which inputs and outputs a sliding window connects.
#pragma once

#include "base/platform.h"
#include "kernels/arguments.h"

// The first position that an output reads, which is negative in the padding.
TK__PRIVATE int64_t tk__window_start(const tk__slide *slide, int64_t output) {
    return output * slide->stride - slide->padding;
}

// The real inputs that an output reads.
TK__PRIVATE tk__range tk__inputs_of(const tk__slide *slide, int64_t output) {
    int64_t start = tk__window_start(slide, output);
    tk__range range = {tk__max(start, 0), tk__min(start + slide->kernel, slide->input)};
    return range;
}
