// The algorithms.
#pragma once

#include "api/stoppers.h"
