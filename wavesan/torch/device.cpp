// Gives torch a `cuda` device whose memory the emulator can reach: an allocator, streams, events and generators.
// It is compiled against the program's own torch, and native.py is its only caller. Operators are in operators.py.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/DispatchStub.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/Registry.h>
#include <torch/csrc/profiler/stubs/base.h>

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

// The two tables in which a CUDA build of torch has NVIDIA's code, outside the dispatcher. Their own headers
// would take several times as long to compile as all the rest.
namespace at::native {
extern __attribute__((weak)) DispatchStubImpl _fused_sdp_choice_stub; // chooses a kernel for attention
}
namespace c10d {
struct Timer { // of DistributedDataParallel's statistics; it does without one
  virtual ~Timer();
};
__attribute__((weak)) c10::Registry<c10::DeviceType, std::unique_ptr<Timer>, c10::Device> *TimerRegistry();
} // namespace c10d

namespace {

const c10::Device GPU(c10::kCUDA, 0);

// torch frees memory and orders streams from threads that do not hold the GIL, so nothing here calls Python.
// Instead, Python takes the entries of this log before it tells the server anything.
enum Kind : uint64_t { MAPPED, ALLOCATED, FREED, RECORDED, WAITED, DESTROYED, SYNCHRONIZED, USED, EMPTIED };
constexpr uint64_t HOST = -1, EVERY_STREAM = -2;

struct Entry {
  uint64_t kind, first, second, third;
};

struct Block {
  size_t size;
  bool pinned;
};

// Each allocation starts a slot of at least twice its size, so a stray access meets no other tensor.
// A slot is used again only after many others of its size, so a stale pointer mostly meets none either.
constexpr size_t SMALLEST_SLOT = 4 << 20, QUARANTINED_SLOTS = 64, LARGEST_KEPT = 128 << 10;

struct State {
  std::mutex lock;
  std::deque<Entry> log;
  uintptr_t start, end, cursor = 0;
  size_t capacity, used = 0, peak = 0, total = 0;
  std::map<uintptr_t, Block> blocks;
  std::map<size_t, std::deque<uintptr_t>> free_slots; // by size class
  uint64_t streams = 0, events = 0;
  bool forked = false;
};

State &state = *new State; // never destroyed, since tensors outlive static destructors
thread_local c10::StreamId current_stream = 0;
thread_local std::string last_error;

void record_entry(Kind kind, uint64_t first, uint64_t second = 0) {
  std::lock_guard<std::mutex> guard(state.lock);
  state.log.push_back({kind, first, second});
}

size_t size_class(size_t size) {
  size_t rounded = 4096;
  while (rounded < size)
    rounded *= 2;
  return rounded;
}

void map_memory() {
  size_t size = state.end - state.start;
  int file = memfd_create("wavesan-tensors", MFD_CLOEXEC), flags = MAP_SHARED | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  void *start = (void *)state.start;
  bool mapped = file >= 0 && !ftruncate(file, size) && mmap(start, size, PROT_READ | PROT_WRITE, flags, file, 0) == start;
  TORCH_CHECK(mapped, "wavesan cannot reserve addresses for device memory: ", strerror(errno), ".");
  madvise(start, size, MADV_DONTDUMP);
  state.cursor = state.start + SMALLEST_SLOT;
  state.log.push_back({MAPPED, uint64_t(file), 0});
}

void *allocate_block(size_t size, bool pinned) {
  std::lock_guard<std::mutex> guard(state.lock);
  TORCH_CHECK(!state.forked, "Cannot re-initialize CUDA in forked subprocess. Use the 'spawn' start method.");
  if (!state.cursor)
    map_memory();
  TORCH_CHECK_WITH(OutOfMemoryError, size <= state.capacity - state.used, "HIP out of memory: ", size, " bytes.");
  auto &free = state.free_slots[size_class(size)];
  size_t slot = std::max(2 * size_class(size), SMALLEST_SLOT);
  bool fits = slot <= state.end - state.cursor;
  TORCH_CHECK_WITH(OutOfMemoryError, fits || !free.empty(), "HIP out of memory: no addresses are left.");
  uintptr_t address = state.cursor;
  if (fits && free.size() <= QUARANTINED_SLOTS) {
    state.cursor += slot;
  } else {
    address = free.front();
    free.pop_front();
  }
  state.blocks[address] = {size, pinned};
  if (!pinned) {
    state.peak = std::max(state.peak, state.used += size);
    state.total += size;
  }
  state.log.push_back({ALLOCATED, address, size, pinned ? HOST : uint64_t(current_stream)});
  return (void *)address;
}

void free_block(void *pointer) {
  std::lock_guard<std::mutex> guard(state.lock);
  auto found = state.blocks.find(uintptr_t(pointer));
  if (state.forked || found == state.blocks.end()) // a forked child shares its parent's pages
    return;
  auto [size, pinned] = found->second;
  if (size > LARGEST_KEPT)
    madvise(pointer, size_class(size), MADV_REMOVE);
  state.used -= pinned ? 0 : size;
  state.blocks.erase(found);
  state.free_slots[size_class(size)].push_back(uintptr_t(pointer));
  state.log.push_back({FREED, uintptr_t(pointer), 0});
}

struct Allocator final : c10::DeviceAllocator {
  c10::Device device;
  explicit Allocator(c10::Device device) : device(device) {}

  c10::DataPtr allocate(size_t size) override {
    void *pointer = size ? allocate_block(size, device.is_cpu()) : nullptr;
    return {pointer, pointer, free_block, device};
  }
  c10::DeleterFnPtr raw_deleter() const override { return free_block; }
  void copy_data(void *target, const void *source, size_t size) const override { memcpy(target, source, size); }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { record_entry(EMPTIED, 0); }
  void recordStream(const c10::DataPtr &data, c10::Stream which) override {
    record_entry(USED, uintptr_t(data.get()), which.id());
  }
  void resetAccumulatedStats(c10::DeviceIndex) override { state.total = state.used; }
  void resetPeakStats(c10::DeviceIndex) override { state.peak = state.used; }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) { return {state.capacity - state.used, state.capacity}; }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto *bytes : {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes, &stats.requested_bytes}) {
      auto &all = (*bytes)[0];
      all.current = state.used, all.peak = state.peak, all.allocated = state.total, all.freed = state.total - state.used;
    }
    return stats;
  }
};

Allocator &device_allocator = *new Allocator(GPU), &pinned_allocator = *new Allocator(c10::kCPU);

struct Event {
  uint64_t number;
  std::chrono::steady_clock::time_point time;
};

// All work has ended when its call returns, so a wait only tells the stream checker of an edge.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  static c10::Stream stream(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, GPU, id); }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return GPU; }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "HIP error: invalid device ordinal; wavesan shows torch one GPU.");
  }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Device exchangeDevice(c10::Device device) const override { return setDevice(device), GPU; }

  c10::Stream getStream(c10::Device) const noexcept override { return stream(current_stream); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream(0); }
  c10::Stream getNewStream(c10::Device, int) const override {
    std::lock_guard<std::mutex> guard(state.lock);
    return stream(++state.streams);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return getNewStream(device, 0); }
  c10::Stream exchangeStream(c10::Stream next) const noexcept override {
    return stream(std::exchange(current_stream, next.id()));
  }
  void *getStreamNativeHandle(const c10::Stream which) const { return (void *)which.id(); }
  void synchronizeStream(const c10::Stream &which) const override { record_entry(SYNCHRONIZED, which.id()); }
  bool queryStream(const c10::Stream &which) const override { return synchronizeStream(which), true; }
  void synchronizeDevice(const c10::DeviceIndex) const override { record_entry(SYNCHRONIZED, EVERY_STREAM); }
  void recordDataPtrOnStream(const c10::DataPtr &data, const c10::Stream &which) const override {
    device_allocator.recordStream(data, which);
  }

  void record(void **handle, const c10::Stream &which, const c10::DeviceIndex, const c10::EventFlag) const override {
    std::lock_guard<std::mutex> guard(state.lock);
    if (!*handle)
      *handle = new Event{++state.events};
    auto *event = (Event *)*handle;
    event->time = std::chrono::steady_clock::now();
    state.log.push_back({RECORDED, uint64_t(which.id()), event->number});
  }
  static void wait(void *handle, uint64_t waiter) {
    if (handle)
      record_entry(WAITED, waiter, ((Event *)handle)->number);
  }
  void block(void *handle, const c10::Stream &which) const override { wait(handle, which.id()); }
  void synchronizeEvent(void *handle) const override { wait(handle, HOST); }
  bool queryEvent(void *handle) const override { return wait(handle, HOST), true; }
  void destroyEvent(void *handle, const c10::DeviceIndex) const noexcept override {
    if (handle)
      record_entry(DESTROYED, ((Event *)handle)->number);
    delete (Event *)handle;
  }
  double elapsedTime(void *first, void *second, const c10::DeviceIndex) const override {
    TORCH_CHECK(first && second, "Both events must be recorded before calculating elapsed time.");
    return std::chrono::duration<double, std::milli>(((Event *)second)->time - ((Event *)first)->time).count();
  }
};

// A CPU generator under the device's name. operators.py lends its state to the CPU for each operator.
// The "graphsafe" methods make generators share one state, which torch.compile needs to recompute random numbers.
struct Generator final : c10::GeneratorImpl {
  struct Shared {
    at::CPUGeneratorImpl numbers;
    uint64_t offset = 0;
  };
  std::shared_ptr<Shared> shared;

  explicit Generator(std::shared_ptr<Shared> shared = std::make_shared<Shared>())
      : GeneratorImpl(GPU, c10::DispatchKeySet(c10::DispatchKey::CUDA)), shared(std::move(shared)) {}
  void set_current_seed(uint64_t seed) override { shared->numbers.set_current_seed(seed), shared->offset = 0; }
  uint64_t current_seed() const override { return shared->numbers.current_seed(); }
  uint64_t seed() override { return shared->offset = 0, shared->numbers.seed(); }
  void set_offset(uint64_t next) override { shared->offset = next; }
  uint64_t get_offset() const override { return shared->offset; }
  void set_state(const c10::TensorImpl &next) override { shared->numbers.set_state(next); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return shared->numbers.get_state(); }
  c10::intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override { return c10::make_intrusive<Generator>(shared); }
  void graphsafe_set_state(const c10::intrusive_ptr<GeneratorImpl> &other) override {
    TORCH_CHECK(other->device().is_cuda(), "Expected a CUDA Generator");
    shared = static_cast<Generator &>(*other).shared;
  }
  GeneratorImpl *clone_impl() const override {
    auto *copy = new Generator;
    copy->set_state(*get_state());
    copy->set_offset(get_offset());
    return copy;
  }
};

// torch's profiler times the device's work with these, and gets the host's times.
struct ProfilerStubs final : torch::profiler::impl::ProfilerStubs {
  using Time = std::chrono::steady_clock::time_point;
  using Stamp = std::shared_ptr<void>;

  void record(c10::DeviceIndex *device, Stamp *stamp, int64_t *cpu_ns) const override {
    if (device)
      *device = 0;
    if (cpu_ns)
      *cpu_ns = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    *stamp = std::make_shared<Time>(std::chrono::steady_clock::now());
  }
  float elapsed(const Stamp *first, const Stamp *second) const override {
    return std::chrono::duration<float, std::micro>(*(Time *)second->get() - *(Time *)first->get()).count();
  }
  void mark(const char *) const override {}
  void rangePush(const char *) const override {}
  void rangePop() const override {}
  bool enabled() const override { return true; }
  void onEachDevice(std::function<void(int)> action) const override { action(0); }
  void synchronize() const override { record_entry(SYNCHRONIZED, EVERY_STREAM); }
};

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasROCM() const override { return true; }
  bool hasCuBLASLt() const override { return true; }
  long versionCuDNN() const override { return 0; }
  long versionRuntimeCuDNN() const { return 0; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return 1; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex current_device() const override { return 0; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  c10::Device getDeviceFromPtr(void *) const override { return GPU; }
  void deviceSynchronize(c10::DeviceIndex) const override { record_entry(SYNCHRONIZED, EVERY_STREAM); }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return at::make_generator<Generator>(); }
  c10::Allocator *getCUDADeviceAllocator() const override { return &device_allocator; }
  c10::Allocator *getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  bool isPinnedPtr(const void *pointer) const override {
    std::lock_guard<std::mutex> guard(state.lock);
    auto after = state.blocks.upper_bound(uintptr_t(pointer));
    if (after == state.blocks.begin())
      return false;
    auto &[start, block] = *--after;
    return block.pinned && uintptr_t(pointer) - start < block.size;
  }
};

} // namespace

extern "C" {

void wavesan_install(uintptr_t start, uintptr_t end, size_t capacity) {
  state.start = start, state.end = end, state.capacity = capacity;
  pthread_atfork([] { state.lock.lock(); }, [] { state.lock.unlock(); }, [] {
    state.forked = state.cursor, state.log.clear();
    state.lock.unlock();
  });
  c10::SetAllocator(c10::kCUDA, &device_allocator, UINT8_MAX);
  c10::impl::device_guard_impl_registry[size_t(c10::kCUDA)].store(new Guard);
  torch::profiler::impl::registerCUDAMethods(new ProfilerStubs);
  if (&at::native::_fused_sdp_choice_stub)
    at::native::_fused_sdp_choice_stub.cuda_dispatch_ptr = nullptr;
  if (c10d::TimerRegistry)
    c10d::TimerRegistry()->Register(c10::kCUDA, [](c10::Device) { return nullptr; }, c10::REGISTRY_PREFERRED);
  // torch makes its one hooks object while it is imported, and has no way to set another.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface *>(&at::detail::getCUDAHooks())) Hooks;
}

size_t wavesan_take_log(Entry *entries, size_t limit) {
  std::lock_guard<std::mutex> guard(state.lock);
  size_t count = std::min(limit, state.log.size());
  std::copy_n(state.log.begin(), count, entries);
  state.log.erase(state.log.begin(), state.log.begin() + count);
  return count;
}

bool wavesan_forked() { return state.forked; }
int64_t wavesan_stream() { return current_stream; }
void wavesan_set_stream(int64_t id) { current_stream = id; }
void wavesan_wrap_number(c10::TensorImpl *tensor) { tensor->set_wrapped_number(true); }

// Makes an empty CPU tensor show a device tensor's memory. An operator that resizes it gives it memory of its own.
void wavesan_alias(c10::TensorImpl *alias, c10::TensorImpl *tensor) {
  const c10::Storage &storage = tensor->storage();
  alias->storage().set_data_ptr_noswap(c10::DataPtr(const_cast<void *>(storage.data()), c10::kCPU));
  alias->storage().set_nbytes(storage.nbytes());
  alias->set_sizes_and_strides(tensor->sizes(), tensor->strides(), tensor->storage_offset());
  alias->_set_conj(tensor->is_conj());
  alias->_set_neg(tensor->is_neg());
}

// Turns a CPU or meta tensor into a device tensor. Gives null, or the reason why there is no memory for it.
const char *wavesan_move(c10::TensorImpl *tensor) {
  try {
    size_t size = tensor->storage().nbytes();
    c10::Storage storage(c10::Storage::use_byte_size_t(), size, &device_allocator, true);
    if (size && tensor->is_cpu() && tensor->storage().data())
      memcpy(storage.mutable_data(), tensor->storage().data(), size);
    tensor->_change_backend_component_keys(GPU);
    tensor->set_storage_keep_dtype(std::move(storage));
    return nullptr;
  } catch (const c10::Error &error) {
    return (last_error = error.msg()).c_str();
  }
}

// Gives a device storage new memory of another size. The result is as for wavesan_move.
const char *wavesan_resize(c10::StorageImpl *storage, size_t size) {
  try {
    c10::DataPtr memory = device_allocator.allocate(size);
    if (size_t kept = std::min(size, storage->nbytes()))
      memcpy(memory.get(), storage->data(), kept);
    storage->set_data_ptr_noswap(std::move(memory));
    storage->set_nbytes(size);
    return nullptr;
  } catch (const c10::Error &error) {
    return (last_error = error.msg()).c_str();
  }
}
}
