// Blocks in one kind of system call, and prints how it ended. Usage: cut_calls CALL WAKER
// A helper process acts only once the call is blocked: it wakes the caller three times, and then lets the call finish.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define SIZE 1000000
#define WAKES 3
#define IS(name) (strcmp(call, name) == 0)
static char data[SIZE], copy[SIZE];

// SIGWINCH is blocked in here, so it arrives just as the handler has returned. The call must stay cut.
static void on_signal(__attribute__((unused)) int number) { raise(SIGWINCH); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Returns once the process has gone to sleep more often than `since` times, or has ended.
static long await_sleep(pid_t pid, long since) {
    char path[64], text[8192];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    for (;; usleep(1000)) {
        int file = open(path, O_RDONLY);
        ssize_t size = read(file, text, sizeof text - 1);
        close(file);
        if (size <= 0) exit(0);
        text[size] = 0;
        long count = atol(strstr(text, "\nvoluntary_ctxt_switches:") + 25);
        if (strstr(text, "State:\tS") && count > since) return count;
    }
}

static void print_timeout_left(pid_t pid) {
    char path[64];
    long milliseconds = -1;
    snprintf(path, sizeof path, "/proc/%d/syscall", pid);
    await_sleep(pid, -1);
    FILE* file = fopen(path, "r");
    if (file && fscanf(file, "%*s %*s %*s %*s %lx", &milliseconds) == 1) fprintf(stderr, "%ld\n", milliseconds);
}

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    const char *call = argv[1], *waker = argv[2];
    for (int at = 0; at < SIZE; at++) data[at] = (char)(at % 251);
    int ends[2], gate[2], verdict[2];
    if (IS("write") || IS("writev") || IS("closed")) {
        if (pipe(ends)) return 2;
    } else {
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    }
    if (pipe(gate) || pipe(verdict)) return 2;
    signal(SIGPIPE, SIG_IGN);
    struct sigaction action = {.sa_handler = strcmp(waker, "caught") ? SIG_IGN : on_signal};
    sigaddset(&action.sa_mask, SIGWINCH);
    sigaction(SIGUSR1, &action, NULL);
    for (int child = 0; child < WAKES && !strcmp(waker, "child"); child++) {
        if (fork() == 0) _exit(close(ends[0]) + close(ends[1]) + (int)read(gate[0], copy, 1));
    }
    int receives = !strncmp(call, "recv", 4), waits = !strncmp(call, "epoll", 5) || IS("sigtimedwait");
    pid_t caller = getpid();
    if (fork() == 0) {
        close(ends[1]);
        if (receives && !IS("recv-timeout") && write(ends[0], data, 10) != 10) return 2;
        long sleeps = await_sleep(caller, -1);
        if (!strcmp(waker, "outside")) {
            printf("%d\n", caller);
            fflush(stdout);
            getchar();
        }
        int wakes = !strcmp(waker, "outside") ? 0 : !strcmp(waker, "caught") ? 1 : WAKES;
        for (int round = 0; round < wakes; round++) {
            if (strstr(call, "timed")) usleep(200000);  // uses up some of the timeout
            strcmp(waker, "child") ? kill(caller, SIGUSR1) : (int)write(gate[1], ".", 1);
            // Without a tracer an ignored signal wakes nobody, so there is nothing to wait for.
            if (getenv("TRACED")) sleeps = await_sleep(caller, sleeps);
        }
        if (IS("epoll-timed")) print_timeout_left(caller);
        if (!strncmp(call, "epoll", 5) || IS("recv-timeout")) return write(ends[0], data, 1) < 0;
        if (receives) return write(ends[0], data + 10, SIZE - 10) < 0;
        if (IS("closed")) return 0;
        ssize_t total = 0, size;
        while ((size = read(ends[0], copy + total, SIZE - total)) > 0) total += size;
        return write(verdict[1], memcmp(data, copy, total) ? "n" : "y", 1) < 0;
    }
    close(verdict[1]);
    if (!waits) close(ends[0]);

    char* buffer = receives ? copy : data;
    struct iovec pieces[] = {{buffer, 5}, {buffer + 5, 600000}, {buffer + 600005, 0}, {buffer + 600005, SIZE - 600005}};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = 4};
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create(1), file = fileno(tmpfile());
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], &event);
    if (pwrite(file, data, SIZE, 0) != SIZE) return 2;
    sigset_t never;
    sigemptyset(&never);
    sigaddset(&never, SIGUSR2);
    if (IS("recv-timeout")) setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){60, 0}, sizeof(struct timeval));

    double began = now();
    long result = IS("write") || IS("closed") ? write(ends[1], data, SIZE)
                  : IS("writev")              ? writev(ends[1], pieces, 4)
                  : IS("send")                ? send(ends[1], data, SIZE, 0)
                  : IS("sendmsg")             ? sendmsg(ends[1], &message, 0)
                  : IS("sendfile")            ? sendfile(ends[1], file, NULL, SIZE)
                  : IS("recv")                ? recv(ends[1], copy, SIZE, MSG_WAITALL)
                  : IS("recvmsg")             ? recvmsg(ends[1], &message, MSG_WAITALL)
                  : IS("recv-timeout")        ? recv(ends[1], copy, SIZE, 0)
                  : IS("epoll")               ? epoll_wait(poller, &event, 1, -1)
                  : IS("epoll-timed")         ? epoll_wait(poller, &event, 1, 100000)
                                              : sigtimedwait(&never, NULL, &(struct timespec){1, 500000000});
    int error = result < 0 ? errno : 0;
    double took = now() - began;
    close(ends[1]);
    char is_intact = 'y';
    if (receives) is_intact = memcmp(data, copy, result > 0 ? result : 0) ? 'n' : 'y';
    if (!receives && !waits && !IS("closed") && read(verdict[0], &is_intact, 1) != 1) return 2;
    printf("%ld %d %c %f\n", result, error, is_intact, took);
    return 0;
}
