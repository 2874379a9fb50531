// A thread crashes, and the main thread then exits with 0.
// Usage: exit_race read|abort|touch MICROSECONDS. With -1 it prints its pid, crashes after a line on stdin, and exits as
// soon as the crashed thread is no longer running. With `touch` the thread only takes harmless page faults.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile int started, may_crash, is_crashing;
static long delay;

static void* crash(void* how) {
    started = gettid();
    while (!may_crash) continue;
    is_crashing = 1;
    if (!strcmp(how, "abort")) abort();
    while (!strcmp(how, "touch")) {
        volatile char* pages = malloc(1 << 26);
        for (int at = 0; at < 1 << 26; at += 4096) pages[at] = 1;
        free((char*)pages);
    }
    return *(void* volatile*)0x30;
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static char state_of(int tid) {
    char path[64], state = 0;
    sprintf(path, "/proc/self/task/%d/stat", tid);
    FILE* file = fopen(path, "r");
    fscanf(file, "%*d %*s %c", &state);
    fclose(file);
    return state;
}

// It runs during exit(), after the destructors of a preloaded library.
static void let_it_crash(int status, void* unused) {
    may_crash = 1;
    while (!is_crashing) continue;
    for (long until = microseconds() + delay; delay < 0 ? state_of(started) == 'R' : microseconds() < until;) continue;
}

static void before_the_libraries(void) { on_exit(let_it_crash, NULL); }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = before_the_libraries;

int main(int count, char** arguments) {
    pthread_t thread;
    delay = atol(arguments[2]);
    pthread_create(&thread, NULL, crash, arguments[1]);
    while (!started) continue;
    if (delay < 0) {
        printf("%d\n", getpid());
        fflush(stdout);
        read(0, &(char){0}, 1);
    }
    return 0;
}
