// The schedules.
#pragma once

#include "api/stoppers.h"
