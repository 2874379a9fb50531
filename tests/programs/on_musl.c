// Crashes inside musl, in the way that its argument names, while other threads wait there.
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sem_t started, never;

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

void crash(const char* how, const char* library) {
    char text[4] = "abc", *block = malloc(20), *neighbour = malloc(20);
    if (!strcmp(how, "assert")) qsort(text, 3, 1, failing_compare);
    if (!strcmp(how, "printf")) printf("%d %s", 1, (char*)8);
    if (!strcmp(how, "memcpy")) memcpy(NULL, text, 3);
    if (!strcmp(how, "handler")) signal(SIGUSR1, failing_handler), raise(SIGUSR1);
    if (!strcmp(how, "overrun")) memset(block, 1, 24), free(block);
    if (!strcmp(how, "twice")) free(block), free(block);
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
