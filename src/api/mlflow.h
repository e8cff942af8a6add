// MLflow.
#pragma once

#include "api/callback.h"
