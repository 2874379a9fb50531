// Two threads that start the same work at one instant reach each part of it together, however short that part is.
#include "provoker.h"

#include <sched.h>
#include <stdatomic.h>

// In nanoseconds.
#define LONGEST_WAIT 2000000
#define MOST_IN_VAIN 200000000

// It is odd while a thread waits.
static _Atomic unsigned arrivals;
static _Atomic int64_t waited_in_vain;

void meet(void) {
    if (waited_in_vain > MOST_IN_VAIN) return;
    unsigned mine = ++arrivals;
    int64_t until = now() + LONGEST_WAIT;
    // A thread that slept would wake far too late.
    while (mine % 2 && arrivals == mine && now() < until) sched_yield();
    if (mine % 2 && atomic_compare_exchange_strong(&arrivals, &mine, mine + 1)) waited_in_vain += LONGEST_WAIT;
}
