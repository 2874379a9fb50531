// Delays threads at moments when a correct program does not mind, so that a race in it is met more often.
#pragma once
#include "../dynamic_symbols.h"

#include <dlfcn.h>

#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
// The function of that name that the job would have got without this library.
#define NEXT(name) ((__typeof__(next_##name))next_of((void**)&next_##name, #name))

static inline void* next_of(void** known, const char* name) {
    if (!*known) *known = dlsym(RTLD_NEXT, name);
    return *known;
}

// Whether the process has started a thread. Until then nothing is delayed.
extern _Atomic bool has_threads;

// In nanoseconds.
int64_t now(void);
uint32_t random_below(uint32_t limit);
// Sleeps for up to that long, or returns false if the process has been slowed down enough. Safe in a handler.
bool delay(uint32_t most_microseconds);
// `names` are those of the libraries in which to stall threads, each between commas. None means every library.
// With `meets`, they wait for each other there instead.
void start_stalling(const char* names, bool meets);
// Waits a moment for a second thread to call it too.
void meet(void);
