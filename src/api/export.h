// Exports.
#pragma once

#include "api/callback.h"
