// A producer may refill a buffer only after its consumer has said that it has read it.
// launch: --grid 2 --block 64 --arg i32[64]=0 --arg u32[1]=0 --arg u32[1]=0 --arg i32[64]=0
// ordered by: flags
// output: arg3=i32[64]=6
// bug: race global
// bug supercollider: maybe race global or not_checked
#include "sync.h"

__global__ void stream(int *buffer, uint *sent, uint *taken, int *out) {
  int t = threadIdx.x, sum = 0;
  for (uint round = 1; round <= 3; ++round)
    if (blockIdx.x == 0) {
      while (peek(taken, RELAXED, AGENT) < round - 1) pause();
      buffer[t] = round;
      release("agent");
      poke(sent, round, RELAXED, AGENT);
    } else {
      while (peek(sent, ACQUIRE, AGENT) < round) pause();
      if (BUG) poke(taken, round, RELAXED, AGENT);
      asm volatile("" ::: "memory");
      sum += buffer[t];
      drain();
      if (!BUG) poke(taken, round, RELAXED, AGENT);
    }
  if (blockIdx.x) out[t] = sum;
}
