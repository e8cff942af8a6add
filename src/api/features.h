// The features.
#pragma once

#include "api/data.h"
