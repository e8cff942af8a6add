// The audio.
#pragma once

#include "api/data.h"
