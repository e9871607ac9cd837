// Our libamdhip64.so. It sends each call to the `wavesan run` server and then does as it is told:
// all knowledge of HIP is in the server. channel.py is the other end of the protocol.
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <ucontext.h>
#include <unistd.h>

// HIP takes only integers, pointers and records of them, so on x86-64 every call is six registers and some
// stack. Reading more words than the caller passed is harmless.
typedef uint64_t word;
#define WORDS 18
#define EACH_WORD(f) \
  f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15), f(16), f(17)
#define PARAMETER(n) word w##n
#define ARGUMENT(n) w##n
#define STORED(n) words[n]

enum { FRAMES = 12, NAME_BYTES = 128, DIM3_BYTES = 12, HIP_ERROR_OUT_OF_MEMORY = 2, HIP_ERROR_NOT_INITIALIZED = 3 };
enum verb { RETURN, READ, WRITE, CALL, LOOKUP, MAP, SPAWN, PROTECT, ASSIST, WATCH };

struct request {
  char name[NAME_BYTES];
  word words[WORDS], frames[FRAMES];
  word image, parent_image, thread;
};

struct command {
  word verb, subject, size, words[WORDS];
};

static char folder[PATH_MAX]; // of this file, where the server's socket lies too
static word image, parent_image; // name this process from its last exec or fork, and the one that it inherits from
static int has_called;           // whether the server knows `image`
static pthread_key_t closer;
static __thread int connection; // the descriptor plus 1

static void hang_up(void *unused) {
  if (connection)
    close(connection - 1);
  connection = 0;
}

static void name_process(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  if (has_called) // or else a double fork would lose the fat binaries
    parent_image = image;
  has_called = 0;
  image = ((word)now.tv_sec * 1000000000 + now.tv_nsec) << 22 | getpid();
  hang_up(NULL);
}

__attribute__((constructor)) static void start(void) {
  Dl_info self;
  if (image)
    return;
  if (dladdr(folder, &self) && realpath(self.dli_fname, folder))
    *strrchr(folder, '/') = 0;
  pthread_key_create(&closer, hang_up);
  pthread_atfork(NULL, NULL, name_process);
  name_process();
}

static int dial(void) {
  // The folder's path may be longer than a socket's address can be.
  int directory = open(folder, O_PATH | O_CLOEXEC), line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  struct sockaddr_un server = {.sun_family = AF_UNIX};
  snprintf(server.sun_path, sizeof server.sun_path, "/proc/self/fd/%d/socket", directory);
  int failed = connect(line, (struct sockaddr *)&server, sizeof server);
  close(directory);
  if (failed) {
    close(line);
    return 0;
  }
  pthread_setspecific(closer, &connection);
  return connection = line + 1;
}

// Gives how many bytes were moved before an error. Our own `send` and `recv` might call the server first.
static size_t transfer(int sending, const void *data, size_t size) {
  size_t done = 0;
  while (done < size) {
    char *rest = (char *)data + done;
    ssize_t step = sending ? sendto(connection - 1, rest, size - done, MSG_NOSIGNAL, NULL, 0)
                           : recvfrom(connection - 1, rest, size - done, 0, NULL, NULL);
    if (step > 0)
      done += step;
    else if (step == 0 || errno != EINTR)
      break;
  }
  return done;
}

// A bad pointer must not put the two ends out of step, so the rest is padded or thrown away. True if whole.
static word transfer_program_memory(int sending, word address, size_t size) {
  char spare[512] = {0};
  size_t done = transfer(sending, (void *)address, size);
  for (size_t left = size - done, step; left; left -= step)
    if (!(step = transfer(sending, spare, left < sizeof spare ? left : sizeof spare)))
      break;
  return done == size;
}

static int receive_descriptor(void) {
  char byte, control[CMSG_SPACE(sizeof(int))];
  struct iovec payload = {&byte, 1};
  struct msghdr message = {
      .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  while (recvmsg(connection - 1, &message, MSG_CMSG_CLOEXEC) < 0)
    if (errno != EINTR)
      return -1;
  if (!CMSG_FIRSTHDR(&message))
    return -1;
  int file;
  memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof file);
  return file;
}

static word map(const struct command *command) {
  int file = receive_descriptor();
  void *placed = mmap((void *)command->subject, command->size, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_NORESERVE | MAP_FIXED_NOREPLACE, file, command->words[0]);
  close(file);
  return placed == (void *)command->subject;
}

// The text is a library's path, a zero and a symbol. An empty path stands for the program itself.
static word look_up(size_t size) {
  char text[2 * PATH_MAX] = {0};
  transfer(0, text, size < sizeof text - 2 ? size : sizeof text - 2);
  // The real runtime must call its own functions, not ours of the same names.
  void *library = dlopen(*text ? text : NULL, RTLD_NOW | RTLD_LOCAL | (*text ? RTLD_DEEPBIND : 0));
  return library ? (word)dlsym(library, text + strlen(text) + 1) : 0;
}

// If the callee calls HIP, that gets a connection of its own.
static word call(word function, const word *words) {
  int held = connection;
  connection = 0;
  word result = ((word(*)(EACH_WORD(PARAMETER)))function)(EACH_WORD(STORED));
  hang_up(NULL);
  connection = held;
  return result;
}

static word serve(const char *name, const word *words);

static void *run_host_function(void *token) {
  sigset_t faults; // the assistant may have started this thread
  sigemptyset(&faults);
  sigaddset(&faults, SIGSEGV);
  sigaddset(&faults, SIGTRAP);
  pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
  serve("host function", (word[WORDS]){(word)token});
  return NULL;
}

#include "page_faults.h"

static word obey(const struct command *command);

static void *assist(void *descriptor) {
  struct command command;
  connection = (intptr_t)descriptor + 1;
  while (transfer(0, &command, sizeof command) == sizeof command) {
    word result = obey(&command);
    transfer(1, &result, sizeof result);
  }
  hang_up(NULL);
  return NULL;
}

// The program's signals are for its own threads.
static word start_assistant(void) {
  pthread_t thread;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failed = pthread_create(&thread, NULL, assist, (void *)(intptr_t)receive_descriptor());
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return !failed && !pthread_detach(thread);
}

static word obey(const struct command *command) {
  pthread_t thread;
  switch (command->verb) {
  case READ:
  case WRITE:
    return transfer_program_memory(command->verb == READ, command->subject, command->size);
  case CALL:
    return call(command->subject, command->words);
  case LOOKUP:
    return look_up(command->size);
  case MAP:
    return map(command);
  case PROTECT:
    return protect(command->subject, command->size, command->words[0]);
  case WATCH:
    return watch(command->words[0], command->subject, command->size);
  case ASSIST:
    return start_assistant();
  case SPAWN:
    return !pthread_create(&thread, NULL, run_host_function, (void *)command->subject) && !pthread_detach(thread);
  }
  return 0;
}

__attribute__((noinline)) static word serve(const char *name, const word *words) {
  static int complained;
  int saved_errno = errno;
  start(); // another library's constructor may register its kernels before ours has run
  struct request request = {.image = image, .parent_image = parent_image, .thread = syscall(SYS_gettid)};
  strncpy(request.name, name, NAME_BYTES - 1);
  memcpy(request.words, words, sizeof request.words);
  backtrace((void **)request.frames, FRAMES);
  has_called = 1;
  struct command command;
  if ((connection || dial()) && transfer(1, &request, sizeof request) == sizeof request) {
    while (transfer(0, &command, sizeof command) == sizeof command) {
      if (command.verb == RETURN) {
        errno = saved_errno;
        return command.subject;
      }
      word result = obey(&command);
      transfer(1, &result, sizeof result);
    }
  }
  hang_up(NULL);
  if (!complained++)
    fprintf(stderr, "wavesan: %s found no server; this libamdhip64.so works only under `wavesan run`.\n", name);
  if (strstr(name, "ErrorString") == name + 6 || strstr(name, "ErrorName") == name + 6)
    return (word) "hipErrorNotInitialized";
  return HIP_ERROR_NOT_INITIALIZED;
}

// `<<<>>>` pushes its configuration and the kernel's stub pops it, which is nothing that the server must know.
// A dim3 by value takes two registers.
struct configuration {
  word grid[2], block[2], lds, stream;
  struct configuration *below;
};
static __thread struct configuration *configurations;

static word push_configuration(const word *words) {
  struct configuration *top = malloc(sizeof *top);
  if (!top)
    return HIP_ERROR_OUT_OF_MEMORY;
  *top = (struct configuration){{words[0], words[1]}, {words[2], words[3]}, words[4], words[5], configurations};
  configurations = top;
  return 0;
}

static word pop_configuration(const word *words) {
  struct configuration *top = configurations;
  memcpy((void *)words[0], top->grid, DIM3_BYTES);
  memcpy((void *)words[1], top->block, DIM3_BYTES);
  *(word *)words[2] = top->lds;
  *(word *)words[3] = top->stream;
  configurations = top->below;
  free(top);
  return 0;
}

#define ENTRY(name)                                                        \
  __attribute__((visibility("default"))) word name(EACH_WORD(PARAMETER)) { \
    word words[WORDS] = {EACH_WORD(ARGUMENT)};                             \
    if (!strcmp(#name, "__hipPushCallConfiguration"))                      \
      return push_configuration(words);                                    \
    if (!strcmp(#name, "__hipPopCallConfiguration") && configurations)     \
      return pop_configuration(words);                                     \
    return serve(#name, words);                                            \
  }
#include "entry_points.h"
