// The sequences.
#pragma once

#include "api/data.h"
