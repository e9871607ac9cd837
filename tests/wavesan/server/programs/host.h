// Short names that the test programs share.
#pragma once
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define THREAD threadIdx.x
#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)
#define SYNC() __syncthreads()

#define OK(call)                                                          \
  if (hipError_t status = (call)) {                                       \
    fprintf(stderr, "line %d: %s\n", __LINE__, hipGetErrorName(status));  \
    exit(9);                                                              \
  }
