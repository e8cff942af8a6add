// The offline logs of Weights & Biases, Comet and Neptune.
#pragma once

#include "api/callback.h"
