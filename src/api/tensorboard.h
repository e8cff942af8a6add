// TensorBoard's event files.
#pragma once

#include "api/callback.h"
