// What the generated sequences launch, call back and copy to.
#include <hip/hip_runtime.h>
#include <unistd.h>

extern "C" {
__global__ void store(char *out, int value) { out[blockIdx.x * blockDim.x + threadIdx.x] = value; }
__global__ void __launch_bounds__(16) store_narrow(char *out, int value) { out[threadIdx.x] = value; }
__device__ char variable[8192];

int calls;
void host_function(void *amount) { __atomic_fetch_add(&calls, (intptr_t)amount, __ATOMIC_SEQ_CST); }
void callback(hipStream_t, hipError_t status, void *amount) { host_function((char *)amount + status); }
void *variable_symbol() { return variable; }

// AMD's HIP spins in some waits, which would look like work. This takes the place of ROCr's wait, and sleeps.
int64_t hsa_signal_wait_scacquire(int64_t *signal, int condition, int64_t value, uint64_t nanoseconds) {
  for (const int step = 200000;; nanoseconds -= step) {
    int64_t seen = __atomic_load_n(&signal[1], __ATOMIC_ACQUIRE);
    bool holds[] = {seen == value, seen != value, seen < value, seen >= value};
    if (holds[condition] || nanoseconds < step) return seen;
    usleep(step / 1000);
  }
}
}
