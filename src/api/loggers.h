// The loggers.
#pragma once

#include "api/stoppers.h"
