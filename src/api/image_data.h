// The image_data.
#pragma once

#include "api/data.h"
