// Settings, and the one lock under which all of the guard's records are changed. It is held across a fork.
#include "guard.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

struct guard segdbg_guard = {.format = 2};
size_t page_size;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// With any other model, the first use of these in a thread would call malloc.
static __thread __attribute__((tls_model("initial-exec"))) bool is_inside, was_in_package_import;
static __thread __attribute__((tls_model("initial-exec"))) uint32_t tid;
static bool must_stop;
static pid_t pid;
// Before glibc 2.35, finding how to unwind takes a lock of the loader's. A child must not be forked with that held.
pthread_rwlock_t loader_use = PTHREAD_RWLOCK_INITIALIZER;

void _IO_list_lock(void), _IO_list_unlock(void), _IO_list_resetlock(void);

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// The guard needs far more address space than memory, and must not use up the job's.
static bool are_addresses_limited(void) { return is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA); }

// A job may set itself such a limit as it runs. The guard then makes do with what it has.
bool may_take_addresses(void) {
    if (!(segdbg_guard.shortfalls & LIMITED_LATER) && are_addresses_limited()) segdbg_guard.shortfalls |= LIMITED_LATER;
    return !(segdbg_guard.shortfalls & LIMITED_LATER);
}

// Other libraries' constructors call malloc before ours has run, so this much is set up at the first call.
bool is_on(void) {
    if (!page_size) {
        if (are_addresses_limited()) segdbg_guard.shortfalls |= TURNED_OFF;
        page_size = (size_t)getpagesize();
    }
    return !(segdbg_guard.shortfalls & TURNED_OFF);
}

// Takes the lock, and records the stack if there is one to fill. False in a signal handler that interrupted the guard.
bool enter(struct stack* stack, const struct caller* caller, uint32_t depth) {
    if (is_inside || !is_on()) return false;
    is_inside = true;
    // Unwinding may take the loader's lock, whose holder may be waiting for ours.
    if (was_in_package_import && depth > FEW_FRAMES) depth = FEW_FRAMES;
    if (caller) record_native_stack(stack, caller, depth);
    pthread_mutex_lock(&lock);
    if (stack && depth == ONLY_THE_CALLER) {
        stack->python_count = 0;
        stack->is_in_package_import = false;
    } else if (stack) {
        record_python_stack(stack);
        was_in_package_import = stack->is_in_package_import;
    }
    return true;
}

void leave(void) {
    bool stops = must_stop;
    must_stop = false;
    pthread_mutex_unlock(&lock);
    is_inside = false;
    if (!stops) return;
    watch_calls(false);
    abort();
}

uint32_t own_tid(void) { return tid ? tid : (tid = (uint32_t)syscall(SYS_gettid)); }

struct event event_of(const struct stack* stack) {
    uint32_t shape = stack->native_count | stack->python_count << 16;
    return (struct event){keep(stack->words, stack->native_count + stack->python_count, shape), own_tid()};
}

// Only the first counts: what follows it is the job's crash handlers at work.
void note_misuse(enum misuse misuse, const char* address, struct block* block) {
    if (segdbg_guard.misuse) return;
    segdbg_guard.misuse = misuse;
    segdbg_guard.misuse_tid = own_tid();
    segdbg_guard.misused_address = (char*)address;
    segdbg_guard.misused_block = block;
    must_stop = true;
}

bool is_vfork_child(void) { return getpid() != pid; }

static void before_fork(void) {
    if (is_inside) return;
    // fork takes stdio's lock after this. Its holder may be waiting for a stream whose own holder is in malloc.
    _IO_list_lock();
    pthread_rwlock_wrlock(&loader_use);
    pthread_mutex_lock(&lock);
}

static void after_fork_in_parent(void) {
    if (is_inside) return;
    pthread_mutex_unlock(&lock);
    pthread_rwlock_unlock(&loader_use);
    _IO_list_unlock();
}

static void after_fork_in_child(void) {
    tid = 0;
    pid = getpid();
    if (is_inside) return;
    pthread_mutex_unlock(&lock);
    pthread_rwlock_init(&loader_use, NULL);
    _IO_list_resetlock();
}

typedef void fork_handler(void);
static int (*register_with_glibc)(fork_handler*, fork_handler*, fork_handler*, void*);

// Other handlers may call malloc. Those that are registered first run nearest to the fork, so the guard's must be first.
static void handle_forks(void) {
    if (register_with_glibc) return;
    register_with_glibc = dlsym(RTLD_NEXT, "__register_atfork");
    register_with_glibc(before_fork, after_fork_in_parent, after_fork_in_child, NULL);
}

// pthread_atfork calls this, also in the constructors that run before the guard's.
EXPORT int __register_atfork(fork_handler* before, fork_handler* in_parent, fork_handler* in_child, void* library) {
    handle_forks();
    return register_with_glibc(before, in_parent, in_child, library);
}

__attribute__((constructor)) static void start(void) {
    const char *pages = getenv("SEGDBG_GUARD_PAGES"), *layouts = getenv("SEGDBG_GUARD_LAYOUTS");
    const char* windows = getenv("SEGDBG_GUARD_AUDIT");
    if (!is_on()) return;
    if (pages) most_paged_blocks = strtoul(pages, NULL, 10);
    pid = getpid();
    handle_forks();
    replace_libc_symbols();
    catch_faults();
    if (layouts) find_python(layouts);
    if (getenv("SEGDBG_GUARD_ALL")) guard_python_allocators();
    if (windows) prepare_audits(windows);
}
