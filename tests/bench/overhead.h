// What the trainer costs over a loop written by hand.
#pragma once

#include "trainkit.h"

// Trains `model` on 784 inputs and ten classes, and prints the time of a step both ways.
void time_overhead(tk_context *tk, tk_module *model, int batch_size, double seconds);
