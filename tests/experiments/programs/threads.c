// Bugs that need threads, and calls that are correct with any number of them.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long spin(long steps) {
    volatile long sum = 0;
    for (long step = 0; step < steps; step++) sum += step;
    return sum;
}

// Its state is shared for `unsafe` of its steps.
long checksum(long steps, long unsafe) {
    static long* volatile scratch;
    long mine = spin(steps);
    scratch = &mine;
    spin(unsafe);
    mine = *scratch;
    scratch = NULL;
    return mine;
}

// It takes two locks, in either order.
void transfer(int from) {
    static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&locks[from]);
    usleep(20000);
    pthread_mutex_lock(&locks[!from]);
    pthread_mutex_unlock(&locks[!from]);
    pthread_mutex_unlock(&locks[from]);
}

// Returns how many of its calls were cut short.
int wait_briefly(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    free(malloc(100));
    pthread_mutex_unlock(&lock);
    struct timespec moment = {0, 100000};
    struct pollfd none[1] = {{.fd = -1}};
    volatile nfds_t count = 1;  // so that _FORTIFY_SOURCE checks it as the call runs
    int turn = (int)(spin(5000) + rand()) & 3;
    if (turn < 2) return (turn ? poll(none, count, 1) : poll(NULL, 0, 1)) != 0;
    return (turn == 2 ? usleep(100) : nanosleep(&moment, NULL)) != 0;
}

static pthread_t owner;
void make_widget(void) { owner = pthread_self(); }
void free_widget(void) {
    if (!pthread_equal(owner, pthread_self())) abort();
}

static volatile int is_busy;
void work_for(int microseconds) {
    is_busy = 1;
    usleep(microseconds);
    is_busy = 0;
}
int is_at_work(void) { return is_busy; }
__attribute__((destructor)) static void check_at_exit(void) {
    if (is_busy) abort();
}

long* make_table(void) {
    long* table = calloc(1 << 20, sizeof *table);
    return table;
}
void free_table(long* table) { free(table); }
long first_of(long* table) { return table[0]; }
