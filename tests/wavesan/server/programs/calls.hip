// Calls that ROCm's runtime refuses, and less usual ones that it accepts: `calls NAME [handled|fatal]`.
#include <hip/hip_runtime.h>
#include <hip/hip_ext.h>
#include <hip/hiprtc.h>

#include <vector>

#include "host.h"

#define REQUIRE(condition) \
  if (!(condition)) exit(printf("line %d\n", __LINE__) > 0)
// The status is dropped, or else printed.
#define TRY(call)                                 \
  if (!*treatment) {                              \
    asm volatile("# keeps the two calls apart");  \
    (void)(call);                                 \
  } else if (hipError_t status = (call))          \
  handle(status)

const char *treatment = "";
int *data, host[256];
hipStream_t stream, other;
hipGraph_t graph;

void handle(hipError_t status) {
  puts(hipGetErrorName(status));
  if (!strcmp(treatment, "fatal")) exit(1);
}

__global__ void number(int *out) { out[ITEM] = ITEM; }

void double_free() {
  OK(hipFree(data)); // first free
  TRY(hipFree(data)); // second free
}

void free_of_the_middle() { TRY(hipFree(data + 4)); }
void long_copy() { TRY(hipMemcpy(data, host, 1024, hipMemcpyHostToDevice)); }
void long_fill() { TRY(hipMemset(data + 1, 0, 512)); }

void copy_after_free() {
  OK(hipFree(data));
  TRY(hipMemcpy(host, data, 4, hipMemcpyDeviceToHost));
}

void empty_grid() {
  number<<<0, 64>>>(data);
  if (*treatment) handle(hipGetLastError());
}

void large_block() {
  number<<<1, 2048>>>(data);
  if (*treatment) handle(hipPeekAtLastError());
}

void large_cooperative_grid() {
  void *arguments[] = {&data};
  TRY(hipLaunchCooperativeKernel((void *)number, 100000, 256, arguments, 0, nullptr));
}

void partial_workgroup() {
  hipFunction_t function;
  void *arguments[] = {&data};
  OK(hipGetFuncBySymbol(&function, (void *)number));
  TRY(hipExtModuleLaunchKernel(function, 100, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr));
}

void capture() {
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  number<<<1, 64, 0, stream>>>(data);
}

void end_spoilt_capture() { REQUIRE(hipStreamEndCapture(stream, &graph) == hipErrorStreamCaptureInvalidated); }

void allocation_in_capture() {
  int *more;
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  capture();
  OK(hipThreadExchangeStreamCaptureMode(&mode));
  OK(hipMalloc(&more, 4));
  OK(hipThreadExchangeStreamCaptureMode(&mode));
  TRY(hipMalloc(&more, 4));
  end_spoilt_capture();
}

void copy_in_capture() {
  capture();
  TRY(hipMemcpy(host, data, 4, hipMemcpyDeviceToHost));
  end_spoilt_capture();
}

void synchronization_in_capture() {
  capture();
  TRY(hipDeviceSynchronize());
  end_spoilt_capture();
}

void unjoined_capture() {
  hipEvent_t fork;
  OK(hipEventCreate(&fork));
  capture();
  OK(hipEventRecord(fork, stream));
  OK(hipStreamWaitEvent(other, fork, 0));
  number<<<1, 64, 0, other>>>(data);
  TRY(hipStreamEndCapture(stream, &graph));
}

void update_of_another_shape() {
  hipGraphExec_t executable;
  hipGraphNode_t culprit;
  hipGraphExecUpdateResult result;
  for (int nodes : {1, 1, 2}) {
    capture();
    if (nodes == 2) number<<<1, 64, 0, stream>>>(data);
    bool is_first = !graph;
    OK(hipStreamEndCapture(stream, &graph));
    if (is_first) OK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    if (nodes == 1) OK(hipGraphExecUpdate(executable, graph, &culprit, &result));
  }
  TRY(hipGraphExecUpdate(executable, graph, &culprit, &result));
}

void use_after_free() {
  OK(hipFree(data)); // freed too soon
  number<<<1, 64>>>(data);
  int *more;
  hipError_t waited = hipDeviceSynchronize(), allocated = hipMalloc(&more, 4);
  printf("%s %s\n", hipGetErrorName(waited), hipGetErrorName(allocated));
}

void leak() {
  int *scratch;
  for (volatile int step = 0; step < 3; step = step + 1) OK(hipMalloc(&scratch, 100)); // leaks
  OK(hipFree(data));
}

void volumes() {
  hipPitchedPtr volume;
  OK(hipMalloc3D(&volume, {16, 4, 4}));
  OK(hipMemset3D(volume, 1, {16, 4, 4}));
  for (int i = 0; i < 64; ++i) host[i] = i;
  hipMemcpy3DParms in = {}, out = {};
  in.srcPtr = {host, 16, 16, 4}, in.dstPtr = volume, in.extent = {8, 2, 2}, in.kind = hipMemcpyHostToDevice;
  in.srcPos = {4, 1, 1}, in.dstPos = {8, 2, 2};
  out.srcPtr = volume, out.dstPtr = {host + 64, 16, 16, 4}, out.extent = {16, 4, 4}, out.kind = hipMemcpyDeviceToHost;
  OK(hipMemcpy3D(&in));
  OK(hipMemcpy3D(&out));
  REQUIRE(host[64] == 0x01010101 && host[64 + 42] == 21 && host[64 + 63] == 42);
}

// A buffer grows in place. `fatal` leaves its second page unmapped.
void virtual_memory() {
  hipMemAllocationProp properties = {hipMemAllocationTypePinned};
  properties.location = {hipMemLocationTypeDevice, 0};
  hipMemAccessDesc access = {properties.location, hipMemAccessFlagsProtReadWrite};
  size_t page;
  char *base;
  OK(hipMemGetAllocationGranularity(&page, &properties, hipMemAllocationGranularityMinimum));
  OK(hipMemAddressReserve((void **)&base, 4 * page, 0, nullptr, 0));
  hipMemGenericAllocationHandle_t handles[2];
  for (int i = 0; i < 2 - !!*treatment; ++i) {
    OK(hipMemCreate(&handles[i], page, &properties, 0));
    OK(hipMemMap(base + i * page, page, 0, handles[i], 0));
    OK(hipMemSetAccess(base + i * page, page, &access, 1));
  }
  number<<<1, 64>>>((int *)(base + page) - 32);
  OK(hipMemcpy(host, base + page - 128, 256, hipMemcpyDeviceToHost));
  OK(hipMemUnmap(base + page, page));
  OK(hipMemMap(base + 3 * page, page, 0, handles[1], 0));
  OK(hipMemSetAccess(base + 3 * page, page, &access, 1));
  OK(hipMemcpy(host + 64, base + 3 * page, 4, hipMemcpyDeviceToHost));
  REQUIRE(host[63] == 63 && host[64] == 32);
}

__global__ void scratch_from_the_heap(int *out) {
  for (int round = 0; round < 2; ++round) {
    volatile int *own = (int *)malloc(16);
    own[3] = ITEM;
    if (!blockIdx.x) out[THREAD] = own[3];
    free((void *)own);
  }
}

void device_malloc() {
  scratch_from_the_heap<<<3, 128>>>(data);
  OK(hipMemcpy(host, data, 512, hipMemcpyDeviceToHost));
  REQUIRE(host[127] == 127);
}

__global__ void add(int *out, int low, int high) { *out = low + high; }

// Together the two look like the address of a torch tensor.
void two_integers() { add<<<1, 1>>>(data, 0, 1024); }

void compiled_at_run_time() {
  const char *header = "#define STEP 3", *name = "sub/step.h", *options[] = {"-DBASE=7"}, *lowered;
  const char *source = "#include \"sub/step.h\"\n"
                       "template <int N> __global__ void k(int *p) { p[threadIdx.x] = BASE + N * STEP; }";
  hiprtcProgram program;
  size_t size;
  REQUIRE(!hiprtcCreateProgram(&program, source, "k.cu", 1, &header, &name));
  REQUIRE(!hiprtcAddNameExpression(program, "k<2>"));
  REQUIRE(hiprtcCompileProgram(program, 0, nullptr) == HIPRTC_ERROR_COMPILATION);
  REQUIRE(!hiprtcGetProgramLogSize(program, &size));
  std::vector<char> text(size);
  REQUIRE(!hiprtcGetProgramLog(program, text.data()) && strstr(text.data(), "k.cu:2:"));
  REQUIRE(!hiprtcCompileProgram(program, 1, options) && !hiprtcGetCodeSize(program, &size));
  text.resize(size);
  REQUIRE(!hiprtcGetCode(program, text.data()) && !hiprtcGetLoweredName(program, "k<2>", &lowered));
  hipModule_t module;
  hipFunction_t function;
  void *arguments[] = {&data};
  OK(hipModuleLoadData(&module, text.data()));
  OK(hipModuleGetFunction(&function, module, lowered));
  OK(hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr));
  OK(hipMemcpy(host, data, 4, hipMemcpyDeviceToHost));
  REQUIRE(host[0] == 13 && !hiprtcDestroyProgram(&program));
}

// The kernel on device 1 writes device 0's memory.
void peer() {
  OK(hipDeviceSynchronize());
  OK(hipSetDevice(1));
  if (*treatment) OK(hipDeviceEnablePeerAccess(0, 0));
  if (!strcmp(treatment, "disabled")) OK(hipDeviceDisablePeerAccess(0));
  number<<<1, 128>>>(data); // on the peer
  OK(hipDeviceSynchronize());
}

void registered() {
  int *own = (int *)aligned_alloc(4096, 8192);
  OK(hipHostRegister(own, 8192, 0));
  OK(hipMemcpyAsync(own + 1024, data, 512, hipMemcpyDeviceToHost, stream));
  own[0] = 1;
  if (*treatment) OK(hipStreamSynchronize(stream));
  printf("%d\n", own[1024 + 5]); // reads the copy
  OK(hipHostUnregister(own));
  free(own);
}

// Each launch but the last of `copy` finds the same data as the one before.
__global__ void copy(int *values, int *index) { values[THREAD + 64] = values[*index] + THREAD; }

void benchmark_loop() {
  int *index;
  OK(hipMalloc(&index, 4));
  for (int round = 0; round <= 50; round++) {
    int at = round < 50 ? 3 : *treatment ? 4 : 128;
    OK(hipMemset(data + 64, 0, 256));
    OK(hipMemcpy(index, &at, 4, hipMemcpyHostToDevice));
    copy<<<1, 64>>>(data, index);
    OK(hipMemcpy(host, data + 64, 256, hipMemcpyDeviceToHost));
    REQUIRE(at == 128 || host[9] == at + 9);
  }
}

int main(int argc, char **argv) {
  if (argc > 2) treatment = argv[2];
  OK(hipMalloc(&data, 512)); // the allocation
  OK(hipStreamCreate(&stream));
  OK(hipStreamCreate(&other));
  number<<<1, 128>>>(data);
#define SCENE(name) \
  if (!strcmp(argv[1], #name)) name();
  SCENE(double_free) SCENE(free_of_the_middle) SCENE(long_copy) SCENE(long_fill) SCENE(copy_after_free)
  SCENE(empty_grid) SCENE(large_block) SCENE(large_cooperative_grid) SCENE(partial_workgroup)
  SCENE(allocation_in_capture) SCENE(copy_in_capture) SCENE(synchronization_in_capture) SCENE(unjoined_capture)
  SCENE(update_of_another_shape) SCENE(use_after_free) SCENE(leak) SCENE(volumes) SCENE(virtual_memory)
  SCENE(compiled_at_run_time) SCENE(device_malloc) SCENE(two_integers)
  SCENE(peer) SCENE(registered) SCENE(benchmark_loop)
}
