// Tokenizers and text generation.
#pragma once

#include "api/module.h"
