// Unrolling is for a GPU's registers. Here it would only multiply the code that the sanitizers instrument.
#pragma once
#include "core/compiler.h"

#undef PKC_UNROLL
#define PKC_UNROLL
