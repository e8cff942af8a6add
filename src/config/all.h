// The registry.
#pragma once

#include "config/tables/algorithms.h"
#include "config/tables/checkpoints.h"
#include "config/tables/loggers.h"
#include "config/tables/monitors.h"
#include "config/tables/profiler.h"
#include "config/tables/samples.h"
#include "config/tables/schedules.h"
#include "config/tables/stoppers.h"
#include "config/flags.h"
#include "config/run.h"
