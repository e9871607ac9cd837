// Prints one line for each measure, with its name and its microseconds of wall time.
#include <hip/hip_runtime.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <string>
#include <vector>

__global__ void store(int *out, int value) { out[threadIdx.x] = value; }

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

// The median of some batches, for one of a batch's steps.
template <class Step> void measure(std::string name, int batches, int steps, Step step) {
  std::vector<double> times;
  while (batches--) {
    double start = now();
    for (int i = 0; i < steps; ++i) step();
    times.push_back((now() - start) / steps);
  }
  std::sort(times.begin(), times.end());
  printf("measured %s %f\n", name.c_str(), times[times.size() / 2]);
}

void round_trips() {
  int ends[2];
  char word[8] = {};
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  pid_t echo = fork();
  close(ends[!!echo]);
  while (!echo)
    if (recv(ends[1], word, 8, 0) != 8 || send(ends[1], word, 8, 0) != 8) _exit(0);
  measure("round-trip", 21, 1000, [&] { send(ends[0], word, 8, 0), recv(ends[0], word, 8, 0); });
  close(ends[0]);
}

void allocations(int count) {
  std::vector<int *> buffers(count);
  for (int *&each : buffers) {
    hipMalloc(&each, 256);
    store<<<1, 64>>>(each, 1);
  }
  for (int *each : buffers) hipFree(each);
}

// No stream waits for another, and all write to one buffer.
void streams(int count) {
  std::vector<hipStream_t> all(count);
  int *buffer;
  hipMalloc(&buffer, 256 * count);
  for (int i = 0; i < count; ++i) {
    hipStreamCreate(&all[i]);
    store<<<1, 64, 0, all[i]>>>(buffer + 64 * i, 1);
  }
  for (hipStream_t each : all) hipStreamDestroy(each);
  hipFree(buffer);
}

int main() {
  int *out, value = 0;
  hipMalloc(&out, 256);
  store<<<1, 64>>>(out, 0);
  round_trips();
  measure("launch", 21, 100, [&] { store<<<1, 64>>>(out, ++value); });
  measure("repeat", 21, 100, [&] { store<<<1, 64>>>(out, 0); });
  for (int count : {500, 5000}) {
    int batches = count == 500 ? 5 : 3;
    measure("allocations-" + std::to_string(count), batches, 1, [&] { allocations(count); });
    measure("streams-" + std::to_string(count), batches, 1, [&] { streams(count); });
  }
  return hipFree(out);
}
