// Reports the CPU's accesses to the pages that the server has closed. page_guard.py and api/cpu.py are the
// other end. An instruction that faults runs once with its page open, under the trap flag.

enum { PAGE = 4096, OPEN = PROT_READ | PROT_WRITE, TRAP_FLAG = 0x100, WRITE_FAULT = 2, MOST_FAULTS = 8 };
enum { WATCHED_RANGES = 64 };

struct fault {
  word address, writes, instruction, count;
};

static int guarding;
static struct sigaction former[2]; // the program's handlers of SIGSEGV and SIGTRAP
static __thread struct fault faults[MOST_FAULTS] __attribute__((tls_model("initial-exec")));
static __thread int fault_count __attribute__((tls_model("initial-exec")));

// The registered memory that the server may close.
static struct {
  word start, size;
} watched[WATCHED_RANGES];

static word watch(word slot, word start, word size) {
  watched[slot].size = 0;
  watched[slot].start = start;
  __atomic_store_n(&watched[slot].size, size, __ATOMIC_RELEASE);
  return 1;
}

static int may_be_closed(word address, word size) {
  for (int i = 0; guarding && i < WATCHED_RANGES; ++i)
    if (watched[i].size && address < watched[i].start + watched[i].size && watched[i].start < address + size)
      return 1;
  return guarding && address >= 0x100000000000 && address < 0x500000000000; // ARENA in cdna/emulator/memory.py
}

static void set_page(word address, word protection) {
  mprotect((void *)(address & -PAGE), PAGE, protection > OPEN ? OPEN : protection);
}

static void pass_on(int number, siginfo_t *info, void *context) {
  struct sigaction *action = &former[number == SIGTRAP];
  if (action->sa_handler == SIG_DFL || action->sa_handler == SIG_IGN) {
    sigaction(number, action, NULL);
    raise(number);
  } else if (action->sa_flags & SA_SIGINFO)
    action->sa_sigaction(number, info, context);
  else
    action->sa_handler(number);
}

static void on_fault(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  word address = (word)info->si_addr, writes = !!(registers[REG_ERR] & WRITE_FAULT);
  if (info->si_code != SEGV_ACCERR || !may_be_closed(address, 1))
    return pass_on(number, info, context);
  struct fault fault = {address, writes, registers[REG_RIP], registers[REG_RCX]};
  int stays_open = writes && serve("cpu access", (word[WORDS]){address, 1, fault.instruction, fault.count}) >= OPEN;
  if (!stays_open && fault_count < MOST_FAULTS) {
    faults[fault_count++] = fault;
    registers[REG_EFL] |= TRAP_FLAG;
  }
  set_page(address, OPEN);
}

static void on_step(int number, siginfo_t *info, void *context) {
  if (!fault_count)
    return pass_on(number, info, context);
  ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
  while (fault_count) {
    struct fault fault = faults[--fault_count];
    word words[WORDS] = {fault.address, fault.writes, fault.instruction, fault.count};
    set_page(fault.address, serve(fault.writes ? "cpu stored" : "cpu access", words));
  }
}

// The program may have installed a handler of its own since the last time.
static word protect(word address, word size, word protection) {
  for (int step = 0; step < 2; ++step) {
    struct sigaction found, ours = {.sa_sigaction = step ? on_step : on_fault, .sa_flags = SA_SIGINFO};
    sigaction(step ? SIGTRAP : SIGSEGV, &ours, &found);
    if (found.sa_sigaction != ours.sa_sigaction)
      former[step] = found;
  }
  guarding = 1;
  return !mprotect((void *)address, size, protection);
}

// A system call fails on a closed page where an instruction would fault, so the server opens it first.
#define BEFORE_TRANSFER(address, writes, size) \
  if (may_be_closed((word)(address), size))    \
  serve("cpu transfer", (word[WORDS]){(word)(address), writes, size})
#define WRAP(result, name, parameters, arguments, before)         \
  __attribute__((visibility("default"))) result name parameters { \
    static result(*real) parameters;                              \
    if (!real)                                                    \
      real = dlsym(RTLD_NEXT, #name);                             \
    before;                                                       \
    return real arguments;                                        \
  }
#define WRAP_AT(name, qualifier, writes, last)                                                   \
  WRAP(ssize_t, name, (int file, qualifier void *data, size_t size, last at), (file, data, size, at), \
       BEFORE_TRANSFER(data, writes, size))

WRAP(ssize_t, read, (int file, void *data, size_t size), (file, data, size), BEFORE_TRANSFER(data, 1, size))
WRAP(ssize_t, write, (int file, const void *data, size_t size), (file, data, size), BEFORE_TRANSFER(data, 0, size))
WRAP_AT(pread, , 1, off_t)
WRAP_AT(pread64, , 1, off64_t)
WRAP_AT(recv, , 1, int)
WRAP_AT(pwrite, const, 0, off_t)
WRAP_AT(pwrite64, const, 0, off64_t)
WRAP_AT(send, const, 0, int)
WRAP(size_t, fread, (void *data, size_t size, size_t count, FILE *file), (data, size, count, file),
     BEFORE_TRANSFER(data, 1, size * count))
WRAP(size_t, fwrite, (const void *data, size_t size, size_t count, FILE *file), (data, size, count, file),
     BEFORE_TRANSFER(data, 0, size * count))
WRAP(ssize_t, writev, (int file, const struct iovec *pieces, int count), (file, pieces, count),
     for (int i = 0; guarding && i < count; ++i) BEFORE_TRANSFER(pieces[i].iov_base, 0, pieces[i].iov_len))
