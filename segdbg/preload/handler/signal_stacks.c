// Gives each thread a stack for signals. Without one, no handler can run after the thread's own stack has overflowed.
#include "handler.h"

#include <pthread.h>
#include <sys/mman.h>

// Large, since the job's own SA_ONSTACK handlers run there too. Pages that are never touched cost nothing.
#define STACK_SIZE (256 << 10)
// The largest page of any kernel. It is left inaccessible, below the stack.
#define FENCE (64 << 10)

struct start {
    void* (*function)(void*);
    void* argument;
};

static pthread_key_t key;
static enum { NO_KEY, MAKING_KEY, HAS_KEY } key_state;

// Plain system calls, so that the guard does not take the stack for the job's memory.
static char* map_stack(void) {
    long base =
        syscall(SYS_mmap, NULL, FENCE + STACK_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == -1) return NULL;
    if (syscall(SYS_mprotect, base + FENCE, STACK_SIZE, PROT_READ | PROT_WRITE) == 0) return (char*)base + FENCE;
    syscall(SYS_munmap, base, FENCE + STACK_SIZE);
    return NULL;
}

static void* stack_in_use(void) {
    stack_t current = {.ss_flags = SS_DISABLE};
    syscall(SYS_sigaltstack, NULL, &current);
    return current.ss_flags & SS_DISABLE ? NULL : current.ss_sp;
}

static void use(void* stack) {
    if (!stack_in_use()) syscall(SYS_sigaltstack, &(stack_t){.ss_sp = stack, .ss_size = STACK_SIZE}, NULL);
}

static void release(void* stack) {
    if (stack_in_use() == stack && syscall(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL) != 0) return;
    syscall(SYS_munmap, (char*)stack - FENCE, FENCE + STACK_SIZE);
}

// For the thread that loads the library. A mapping of its own would slow the start of every program.
void give_signal_stack(void) {
    static _Alignas(16) char first_stack[STACK_SIZE];
    use(first_stack);
}

static __attribute__((noinline)) struct start prepare_thread(void* stack) {
    ORIGINAL(SET_SPECIFIC, pthread_setspecific)(key, stack);
    use(stack);
    return *(struct start*)stack;
}

// It ends in a tail call, so that it is in no backtrace.
static __attribute__((optimize("optimize-sibling-calls"))) void* start_thread(void* stack) {
    struct start start = prepare_thread(stack);
    return start.function(start.argument);
}

// A thread that is started while another makes the key goes without a stack, rather than wait.
static bool has_key(void) {
    if (__sync_bool_compare_and_swap(&key_state, NO_KEY, MAKING_KEY)) {
        if (ORIGINAL(KEY_CREATE, pthread_key_create)(&key, release) == 0)
            __atomic_store_n(&key_state, HAS_KEY, __ATOMIC_RELEASE);
    }
    return __atomic_load_n(&key_state, __ATOMIC_ACQUIRE) == HAS_KEY;
}

EXPORT int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*function)(void*),
                          void* argument) {
    __typeof__(pthread_create)* create = original(PTHREAD_CREATE);
    if (!create) return EAGAIN;
    char* stack = has_key() ? map_stack() : NULL;
    if (!stack) return create(thread, attributes, function, argument);
    *(struct start*)stack = (struct start){function, argument};
    int error = create(thread, attributes, start_thread, stack);
    if (error) release(stack);
    return error;
}
