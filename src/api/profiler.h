// The profiler.
#pragma once

#include "api/stoppers.h"
