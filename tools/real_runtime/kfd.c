// A mock of the amdkfd kernel driver and of libdrm, preloaded into a process so that ROCr starts with no GPU.
// GPU memory is the process's own memory, at the addresses that ROCr chose for it.
#include "driver.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REAL_TOPOLOGY "/sys/devices/virtual/kfd/kfd/topology"
#define MAPPINGS 65536
#define EVENT_SLOTS 4096
#define PAGE 4096

struct mapping {
  uint64_t address, size;  // the size is 0 in a free slot
  uint64_t flags;          // KFD_IOC_ALLOC_MEM_FLAGS_*
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
static struct mapping mappings[MAPPINGS];
static int mapping_count;
static ino_t device_inode;  // of the one empty file that stands for /dev/kfd and for the render node
static int device_file = -1;

// Copies the table of what the GPU may access, and gives its length.
int mock_kfd_mappings(struct mapping *out) {
  pthread_mutex_lock(&lock);
  int count = mapping_count;
  memcpy(out, mappings, count * sizeof *out);
  pthread_mutex_unlock(&lock);
  return count;
}

// Gives the slot, or -1 if the table is full.
static int add_mapping(uint64_t address, uint64_t size, uint64_t flags) {
  pthread_mutex_lock(&lock);
  int slot = 0;
  while (slot < mapping_count && mappings[slot].size) slot++;
  if (slot < MAPPINGS) mappings[slot] = (struct mapping){address, size, flags};
  if (slot < MAPPINGS && slot == mapping_count) mapping_count++;
  pthread_mutex_unlock(&lock);
  return slot < MAPPINGS ? slot : -1;
}

void wake_waiters(void) { pthread_cond_broadcast(&woken); }

// ROCr checks its signals whenever a wait returns, so a wake-up that comes too early only costs 2 ms.
static void wait_for_event(void) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += 2000000;
  until.tv_sec += until.tv_nsec / 1000000000;
  until.tv_nsec %= 1000000000;
  pthread_mutex_lock(&lock);
  pthread_cond_timedwait(&woken, &lock, &until);
  pthread_mutex_unlock(&lock);
}

static int open_device(void) {
  struct stat status;
  if (device_file < 0) device_file = syscall(SYS_memfd_create, "mock-kfd", MFD_CLOEXEC);
  if (syscall(SYS_fstat, device_file, &status) == 0) device_inode = status.st_ino;
  return fcntl(device_file, F_DUPFD_CLOEXEC, 0);
}

static int is_device(int file) {
  struct stat status;
  return device_file >= 0 && file >= 0 && syscall(SYS_fstat, file, &status) == 0 &&
         status.st_ino == device_inode && status.st_nlink == 0;
}

static const char *redirected(const char *path, char buffer[PATH_MAX]) {
  if (strncmp(path, REAL_TOPOLOGY, strlen(REAL_TOPOLOGY))) return path;
  snprintf(buffer, PATH_MAX, "%s%s", TOPOLOGY, path + strlen(REAL_TOPOLOGY));
  return buffer;
}

FILE *fopen(const char *path, const char *mode) {
  char buffer[PATH_MAX];
  return ((typeof(fopen) *)dlsym(RTLD_NEXT, "fopen"))(redirected(path, buffer), mode);
}

DIR *opendir(const char *path) {
  char buffer[PATH_MAX];
  return ((typeof(opendir) *)dlsym(RTLD_NEXT, "opendir"))(redirected(path, buffer));
}

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  if (!strcmp(path, "/dev/kfd") || !strncmp(path, "/dev/dri/renderD", 16)) return open_device();
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  if (is_device(file)) {
    protection = PROT_READ | PROT_WRITE;
    flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    file = -1;
    offset = 0;
  }
  return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

int drmOpenRender(int minor) { return open_device(); }
int amdgpu_device_get_fd(void *handle) { return open_device(); }
int amdgpu_device_deinitialize(void *handle) { return 0; }
const char *amdgpu_get_marketing_name(void *handle) { return "wavesan's emulator behind AMD's runtime"; }

int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, void **handle) {
  *major = 3;
  *minor = 57;
  *handle = &device_file;
  return 0;
}

// The start of libdrm's amdgpu_gpu_info, as far as ROCr reads it.
struct gpu_info {
  uint32_t asic, revision, external_revision, family;
  uint64_t flags, engine_clock, memory_clock;
  uint32_t engines, arrays, quad_pipes, most_quad_pipes, cache_entries, contexts, render_pipes, render_mask;
  uint32_t counter_kilohertz;
};

int amdgpu_query_gpu_info(void *handle, struct gpu_info *info) {
  *info = (struct gpu_info){.family = 141, .counter_kilohertz = 100000};
  return 0;
}

#define ARGUMENTS(name) struct kfd_ioctl_##name##_args *arguments = pointer

// Gives 0, or an errno. Requests are told by their number alone, since their sizes vary between kernels.
static int answer(unsigned long request, void *pointer) {
  static uint32_t events;
  switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION): {
      ARGUMENTS(get_version);
      arguments->major_version = 1;
      arguments->minor_version = 12;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW): {
      ARGUMENTS(get_process_apertures_new);
      struct kfd_process_device_apertures *out = (void *)arguments->kfd_process_device_apertures_ptr;
      // LDS and scratch lie where the emulator has them, which is where gfx9 hardware does.
      uint64_t lds = 1ull << 48, scratch = 2ull << 48;
      if (out) *out = (typeof(*out)){lds, lds | UINT32_MAX, scratch, scratch | UINT32_MAX, 1 << 16, (1ull << 47) - 1, GPU_ID};
      arguments->num_of_nodes = 1;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU): {
      ARGUMENTS(alloc_memory_of_gpu);
      void *address = (void *)arguments->va_addr;
      if (!(arguments->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)) {
        mprotect(address, arguments->size, PROT_READ | PROT_WRITE);
        if (arguments->size >= 1 << 30) madvise(address, arguments->size, MADV_HUGEPAGE);  // for fewer page faults
      } else if (arguments->mmap_offset != arguments->va_addr)
        return EINVAL;  // host memory under a second address, which ROCr asks for only without SVM
      int slot = add_mapping(arguments->va_addr, arguments->size, arguments->flags);
      arguments->handle = (uint64_t)GPU_ID << 32 | (slot + 1);
      arguments->mmap_offset = PAGE;
      return slot < 0 ? ENOMEM : 0;
    }
    case _IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU): {
      ARGUMENTS(free_memory_of_gpu);
      __atomic_store_n(&mappings[(uint32_t)arguments->handle - 1].size, 0, __ATOMIC_SEQ_CST);
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): {
      ARGUMENTS(map_memory_to_gpu);
      arguments->n_success = arguments->n_devices;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_SVM): {
      // ROCr never takes such a range back: the real driver forgets it when the process unmaps it.
      ARGUMENTS(svm);
      if (arguments->op != KFD_IOCTL_SVM_OP_SET_ATTR) return 0;
      for (int slot = 0; slot < mapping_count; slot++)
        if (mappings[slot].address == arguments->start_addr && mappings[slot].size == arguments->size &&
            !mappings[slot].flags)
          return 0;
      return add_mapping(arguments->start_addr, arguments->size, 0) < 0 ? ENOMEM : 0;
    }
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): {
      ARGUMENTS(create_event);
      uint32_t id = 1 + __atomic_fetch_add(&events, 1, __ATOMIC_SEQ_CST) % (EVENT_SLOTS - 1);
      arguments->event_id = arguments->event_slot_index = arguments->event_trigger_data = id;
      arguments->event_page_offset = PAGE;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_SET_EVENT):
      wake_waiters();
      return 0;
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS): {
      ARGUMENTS(wait_events);
      wait_for_event();
      arguments->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS): {
      ARGUMENTS(get_clock_counters);
      arguments->gpu_clock_counter = gpu_clock();
      arguments->cpu_clock_counter = arguments->system_clock_counter = 10 * arguments->gpu_clock_counter;
      arguments->system_clock_freq = 1000000000;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY): {
      ARGUMENTS(get_available_memory);
      arguments->available = 16ull << 30;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE): {
      ARGUMENTS(set_xnack_mode);
      if (arguments->xnack_enabled < 0) arguments->xnack_enabled = 0;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE): {
      ARGUMENTS(create_queue);
      if (arguments->queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL) return EINVAL;
      int id = start_queue(arguments->ring_base_address, arguments->ring_size, arguments->read_pointer_address);
      arguments->queue_id = id;
      arguments->doorbell_offset = 3ull << 62 | id * 8;
      return id < 0 ? ENOMEM : 0;
    }
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE): {
      ARGUMENTS(destroy_queue);
      stop_queue(arguments->queue_id);
      return 0;
    }
    default:  // settings that the emulator has no use for, such as the trap handler's address
      return 0;
  }
}

int ioctl(int file, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *pointer = va_arg(rest, void *);
  va_end(rest);
  if (!is_device(file)) return syscall(SYS_ioctl, file, request, pointer);
  int error = answer(request, pointer);
  if (error) errno = error;
  return error ? -1 : 0;
}
