// The most arithmetic that this machine can do: multiply-adds in registers, on every thread.
#pragma once

// `isa` is a name from tk_isa_name. Returns 0 for a set that this cannot measure.
double peak_gflops(const char *isa, int threads, double seconds);
