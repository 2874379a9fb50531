// $SEGDBG_DELAYS says what to delay:
//   malloc          malloc and free
//   others          the same, but not in the main thread
//   exit            the very end of the process
//   stall,NAME,…,   threads that have released the GIL in one of these libraries
//   meet,NAME,…,    the same threads, until a second one comes
#include "provoker.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL
#define HEAD_START (SECOND / 2)
#define ONE_MALLOC_IN 20
#define LONGEST_IN_MALLOC 300
#define LONGEST_AT_EXIT 100000

_Atomic bool has_threads;
static bool delays_malloc, delays_exit;
static PER_THREAD bool is_spared;
static _Atomic int64_t threads_since, slept;
static void* (*next_malloc)(size_t);
static void (*next_free)(void*);
static int (*next_pthread_create)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);

int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

uint32_t random_below(uint32_t limit) {
    static PER_THREAD uint64_t state;
    if (!state) state = (uint64_t)now();
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % limit;
}

// Sleep may take three quarters of the time, so a job is slowed down by about four times at most.
bool delay(uint32_t most_microseconds) {
    int64_t started = now();
    if (slept > HEAD_START + (started - threads_since) * 3 / 4) return false;
    int error = errno;
    struct timespec span = {0, (1 + (long)random_below(most_microseconds)) * 1000};
    syscall(SYS_nanosleep, &span, NULL);  // libc's would let the thread be cancelled here
    slept += now() - started;
    errno = error;
    return true;
}

static void delay_in_malloc(void) {
    if (delays_malloc && has_threads && !is_spared && !random_below(ONE_MALLOC_IN)) delay(LONGEST_IN_MALLOC);
}

EXPORT void* malloc(size_t size) {
    (void)NEXT(free);  // now, since dlsym may call free once something has been allocated
    delay_in_malloc();
    return NEXT(malloc)(size);
}

EXPORT void free(void* block) {
    if (!block) return;
    delay_in_malloc();
    NEXT(free)(block);
}

EXPORT int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*work)(void*), void* argument) {
    if (!has_threads) threads_since = now();
    has_threads = true;
    return NEXT(pthread_create)(thread, attributes, work, argument);
}

__attribute__((constructor)) static void start(void) {
    const char* asked = getenv("SEGDBG_DELAYS");
    if (!asked) return;
    is_spared = !strcmp(asked, "others");
    delays_malloc = is_spared || !strcmp(asked, "malloc");
    delays_exit = !strcmp(asked, "exit");
    const char* names = strchr(asked, ',');
    if (names) start_stalling(strdup(names), !strncmp(asked, "meet,", strlen("meet,")));
}

// By now the destructors of the libraries' static objects have run, while their threads go on.
__attribute__((destructor)) static void finish(void) {
    if (delays_exit && has_threads) delay(LONGEST_AT_EXIT);
}
