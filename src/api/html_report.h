// The report in HTML.
#pragma once

#include "api/callback.h"
