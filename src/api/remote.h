// Buckets.
#pragma once

#include "api/callback.h"
