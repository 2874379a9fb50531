// Crashes or hangs inside musl, in the way that its argument names, while other threads wait there.
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static sem_t started, never;
static pthread_barrier_t both_locked;

void* waiter(void* unused) {
    sem_post(&started);
    sem_wait(&never);
    return unused;
}

int failing_compare(const void* one, const void* other) {
    assert(one == other);
    return 0;
}

void failing_handler(int number) { abort(); }

void* lock_both(void* pair) {
    pthread_mutex_t** mutexes = pair;
    pthread_mutex_lock(mutexes[0]);
    pthread_barrier_wait(&both_locked);
    pthread_mutex_lock(mutexes[1]);
    return NULL;
}

void deadlock(void) {
    pthread_t thread;
    pthread_mutex_t first, second, *forward[] = {&first, &second}, *backward[] = {&second, &first};
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&first, &recursive);
    pthread_mutex_init(&second, &recursive);
    pthread_barrier_init(&both_locked, NULL, 2);
    pthread_create(&thread, NULL, lock_both, forward);
    printf("%d\n", getpid());
    fflush(stdout);
    lock_both(backward);
}

// Its caller becomes 150 different `ret` instructions of musl's, one behind the other.
void scramble(void) {
    char **slot = (char**)__builtin_frame_address(0) + 1, *code = dlsym(RTLD_DEFAULT, "qsort");
    for (int i = 0; i < 150; i++) slot[i] = code = memchr(code + 1, 0xc3, 1 << 16);
    *(volatile int*)0 = 1;
}

void crash(const char* how, const char* library) {
    char text[4] = "abc", *block = malloc(20), *neighbour = malloc(20);
    if (!strcmp(how, "assert")) qsort(text, 3, 1, failing_compare);
    if (!strcmp(how, "printf")) printf("%d %s", 1, (char*)8);
    if (!strcmp(how, "memcpy")) memcpy(NULL, text, 3);
    if (!strcmp(how, "handler")) signal(SIGUSR1, failing_handler), raise(SIGUSR1);
    if (!strcmp(how, "overrun")) memset(block, 1, 24), free(block);
    if (!strcmp(how, "twice")) free(block), free(block);
    if (!strcmp(how, "scramble")) scramble();
    if (!strcmp(how, "deadlock")) deadlock();
    if (!strcmp(how, "library")) {
        system(library);  // writes it
        void (*function)(void) = dlsym(dlopen("./late.so", RTLD_NOW), "fail");
        system(getenv("AFTER_LOADING"));
        function();
    }
    free(neighbour);
}

int main(int count, char** arguments) {
    pthread_t thread;
    pthread_create(&thread, NULL, waiter, NULL);
    sem_wait(&started);
    crash(arguments[1], arguments[2]);
    return 0;
}
