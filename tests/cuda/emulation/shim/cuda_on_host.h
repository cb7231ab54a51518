// Everything that takes the place of CUDA's headers. torch comes first, untouched by the macros.
#pragma once

#include "torch_cuda.h"

#include "cub.h"
#include "groups.h"
#include "language.h"
