#include <hip/hip_runtime.h>

#include "handoffs.h"
