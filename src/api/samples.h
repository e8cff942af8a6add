// The samples.
#pragma once

#include "api/stoppers.h"
