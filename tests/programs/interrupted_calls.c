// Has a handler interrupt one call again and again, and exits if anything else happens. Usage: interrupted_calls CALL
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

static char data[1 << 20];

static void on_signal(int number) {}

static int keep_waiting(void) {
    sigset_t blocked, none;
    sigemptyset(&none);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGIO);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    struct epoll_event event;
    int poller = epoll_create(1);
    do raise(SIGIO);
    while (epoll_pwait(poller, &event, 1, -1, &none) < 0 && errno == EINTR);
    return errno;
}

// The pipe raises SIGIO as it fills. The handler leaves that number where aarch64 has a call's first argument.
static int keep_writing(void) {
    int ends[2], bystander = dup2(fileno(tmpfile()), SIGIO);
    if (pipe(ends)) return 2;
    int size = fcntl(ends[1], F_SETPIPE_SZ, 1);
    fcntl(ends[0], F_SETOWN, getpid());
    fcntl(ends[0], F_SETFL, O_ASYNC);
    while (write(ends[1], data, sizeof data) == size && read(ends[0], data, size) == size) continue;
    return lseek(bystander, 0, SEEK_END) ? 3 : 4;
}

int main(int count, char** arguments) {
    signal(SIGIO, on_signal);
    puts("ready");
    fflush(stdout);
    return strcmp(arguments[1], "write") ? keep_waiting() : keep_writing();
}
