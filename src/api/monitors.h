// The monitors.
#pragma once

#include "api/stoppers.h"
