// What the two halves of the mock share: kfd.c answers ROCr, and queues.c is the command processor.
#define _GNU_SOURCE
#include <stdint.h>

// Starts a thread that processes an AQL queue, and gives the queue's id; -1 if there are too many.
int start_queue(uint64_t ring, uint64_t ring_bytes, uint64_t read_index_address);
void stop_queue(int id);

// Wakes the threads that wait for an event, so that they look at their signals again.
void wake_waiters(void);

// The time in ticks of 10 ns.
uint64_t gpu_clock(void);
