// Settings, and the one lock under which all of the guard's records are changed.
#include "guard.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

struct guard segdbg_guard = {.format = 1};
size_t page_size;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// With any other model, the first use of these in a thread would call malloc.
static __thread __attribute__((tls_model("initial-exec"))) bool is_inside, was_in_package_import;
static __thread __attribute__((tls_model("initial-exec"))) uint32_t tid;
static bool must_stop;

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

// Other libraries' constructors call malloc before ours has run, so this much is set up at the first call.
bool is_on(void) {
    if (!page_size) {
        // The guard needs far more address space than memory, and must not use up the job's.
        if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA)) segdbg_guard.shortfalls |= TURNED_OFF;
        page_size = (size_t)getpagesize();
    }
    return !(segdbg_guard.shortfalls & TURNED_OFF);
}

// Takes the lock, and records the stack if there is one to fill. False in a signal handler that interrupted the guard.
bool enter(struct stack* stack, const void* caller, uint32_t depth) {
    if (is_inside || !is_on()) return false;
    is_inside = true;
    // Unwinding may take the loader's lock, whose holder may be waiting for ours.
    if (stack) record_native_stack(stack, caller, was_in_package_import && depth > FEW_FRAMES ? FEW_FRAMES : depth);
    pthread_mutex_lock(&lock);
    if (stack) {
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
    if (stops) abort();
}

static uint32_t own_tid(void) { return tid ? tid : (tid = (uint32_t)syscall(SYS_gettid)); }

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

static void before_fork(void) {
    if (!is_inside) pthread_mutex_lock(&lock);
}

static void after_fork(void) {
    tid = 0;
    if (!is_inside) pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void) {
    const char *pages = getenv("SEGDBG_GUARD_PAGES"), *layouts = getenv("SEGDBG_GUARD_LAYOUTS");
    if (!is_on()) return;
    if (pages) most_paged_blocks = strtoul(pages, NULL, 10);
    pthread_atfork(before_fork, after_fork, after_fork);
    catch_faults();
    if (layouts) find_python(layouts);
    if (getenv("SEGDBG_GUARD_ALL")) guard_python_allocators();
}
