// The npy.
#pragma once

#include "api/data.h"
