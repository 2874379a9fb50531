// Starts a thread as it is loaded. On SIGUSR1 that thread flushes a pool that was never opened.
#include <pthread.h>
#include <signal.h>

namespace profiler {

struct Pool {
    long capacity, used;
    __attribute__((noinline)) void flush() { used = 0; }
};

Pool *pool;
sigset_t requests;

void *serve(void *) {
    int request;
    while (sigwait(&requests, &request) == 0) pool->flush();
    return nullptr;
}

__attribute__((constructor)) void start() {
    sigaddset(&requests, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &requests, nullptr);
    pthread_t thread;
    pthread_create(&thread, nullptr, serve, nullptr);
}

}  // namespace profiler
