// The mock's command processor. Each AQL queue has a thread, which runs its packets one after another.
// Barriers and signals are handled here, and kernel dispatches by gpu.py.
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define QUEUES 128
#define READ_INDEX_OFFSET 128  // in an amd_queue_t
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

enum packet_type { VENDOR, INVALID, KERNEL_DISPATCH, BARRIER_AND, AGENT_DISPATCH, BARRIER_OR };
enum { BARRIER_VALUE = 2 };  // the format of a vendor packet
enum condition { EQUAL, NOT_EQUAL, LESS, NOT_LESS };

struct signal {  // amd_signal_t
  int64_t kind, value;
  uint64_t mailbox, event, started, ended;
};

struct packet {
  uint8_t type, fences, vendor_format, reserved[5];
  union {
    struct signal *dependencies[5];
    struct {
      struct signal *signal;
      int64_t value, mask;
      uint32_t condition;
    } until;
  };
  uint64_t reserved_too;
  struct signal *completion;
};

static struct queue {
  struct packet *ring;
  uint64_t length, *read_index;
  pthread_t thread;
  int in_use, running;
} queues[QUEUES];

// Set by gpu.py. It takes the packet, its index and its amd_queue_t.
void (*mock_kfd_dispatch)(struct packet *, uint64_t, void *);
// A test sets this to keep the GPU from starting any more packets.
int mock_kfd_hold;

static uint64_t packets_started, packets_ended;
static int (*python_is_running)(void);

uint64_t gpu_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_RAW, &now);
  return now.tv_sec * 100000000ull + now.tv_nsec / 10;
}

// Uses the process's own interpreter, if it has one.
static void start_python(void) {
  void *python = RTLD_DEFAULT;
  if (!dlsym(python, "Py_IsInitialized") && !(python = dlopen(LIBPYTHON, RTLD_NOW | RTLD_GLOBAL))) {
    fprintf(stderr, "real-runtime: %s\n", dlerror());
    abort();
  }
  python_is_running = dlsym(python, "Py_IsInitialized");
  if (!python_is_running()) {
    ((void (*)(int))dlsym(python, "Py_InitializeEx"))(0);
    ((void *(*)(void))dlsym(python, "PyEval_SaveThread"))();
  }
  int state = ((int (*)(void))dlsym(python, "PyGILState_Ensure"))();
  if (((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(START_GPU)) abort();
  ((void (*)(int))dlsym(python, "PyGILState_Release"))(state);
}

static int is_ready(struct packet *packet) {
  int type = LOAD(packet->type), waiting = 0, done = 0;
  if (type == INVALID || LOAD(mock_kfd_hold)) return 0;
  if (type == VENDOR && packet->vendor_format == BARRIER_VALUE && packet->until.signal) {
    int64_t value = LOAD(packet->until.signal->value) & packet->until.mask;
    switch (packet->until.condition) {
      case EQUAL: return value == packet->until.value;
      case NOT_EQUAL: return value != packet->until.value;
      case LESS: return value < packet->until.value;
      default: return value >= packet->until.value;
    }
  }
  for (int index = 0; index < 5 && (type == BARRIER_AND || type == BARRIER_OR); index++)
    if (packet->dependencies[index]) LOAD(packet->dependencies[index]->value) ? waiting++ : done++;
  return !waiting || (type == BARRIER_OR && done);
}

// Whether the GPU has done all that it can do until the host acts.
int mock_kfd_is_idle(void) {
  uint64_t ended = LOAD(packets_ended);
  for (struct queue *queue = queues; queue < queues + QUEUES; queue++)
    if (LOAD(queue->running) && is_ready(&queue->ring[LOAD(*queue->read_index) % queue->length])) return 0;
  return ended == LOAD(packets_started);
}

static void *process(void *argument) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  struct queue *queue = argument;
  pthread_setname_np(pthread_self(), "mock-queue");
  for (unsigned idle = 0; LOAD(queue->running); idle++) {
    uint64_t index = *queue->read_index, started = gpu_clock();
    struct packet *packet = &queue->ring[index % queue->length];
    if (!is_ready(packet)) {
      usleep(idle < 50 ? 50 : 1000);  // a doorbell is plain memory here, so nothing rings
      continue;
    }
    __atomic_fetch_add(&packets_started, 1, __ATOMIC_SEQ_CST);
    if (packet->type == KERNEL_DISPATCH) {
      pthread_once(&once, start_python);
      if (python_is_running()) mock_kfd_dispatch(packet, index, (char *)queue->read_index - READ_INDEX_OFFSET);
    }
    struct signal *completion = packet->completion;
    STORE(packet->type, INVALID);
    STORE(*queue->read_index, index + 1);
    if (completion) {
      completion->started = started;
      completion->ended = gpu_clock();
      __atomic_fetch_sub(&completion->value, 1, __ATOMIC_SEQ_CST);
      wake_waiters();
    }
    __atomic_fetch_add(&packets_ended, 1, __ATOMIC_SEQ_CST);
    idle = 0;
  }
  return NULL;
}

int start_queue(uint64_t ring, uint64_t ring_bytes, uint64_t read_index_address) {
  for (int id = 0; id < QUEUES; id++) {
    struct queue *queue = &queues[id];
    if (__atomic_exchange_n(&queue->in_use, 1, __ATOMIC_SEQ_CST)) continue;
    queue->ring = (struct packet *)ring;
    queue->length = ring_bytes / sizeof(struct packet);
    queue->read_index = (uint64_t *)read_index_address;
    STORE(queue->running, 1);
    return pthread_create(&queue->thread, NULL, process, queue) ? -1 : id;
  }
  return -1;
}

void stop_queue(int id) {
  STORE(queues[id].running, 0);
  pthread_join(queues[id].thread, NULL);
  STORE(queues[id].in_use, 0);
}
