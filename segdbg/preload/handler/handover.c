// Tells segdbg of a crash, and waits until it has what it needs. Only system calls are used, since a handler runs this.
#include "handler.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

// segdbg's answer when it wants the process held. Any other, or its death, lets the process go on.
#define STAY 's'
// Seconds. A segdbg that is stopped must not keep a crashed process from dying.
#define FIRST_ANSWER_PATIENCE 30
// Nor may it hold up a healthy parent that signals its child.
#define SIGNALLING_PATIENCE 2
#define COPY_PATIENCE 10
#define DESCRIPTORS_NEEDED 3

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_size;
static char token[sizeof((struct greeting){0}).token];
static char **helper_arguments, **helper_environment;
// The process and the thread that are being handed over for a fatal signal. A fork inherits the value, but not the pid.
static uint64_t dying;
// Whether a thread is so far into exit() that this library will not see it again.
static bool is_exiting;

// The setting is the token, and then the name of segdbg's abstract socket.
void address_segdbg(const char* setting) {
    for (size_t at = 0; at < sizeof token && *setting; at++) token[at] = *setting++;
    size_t size = 1;
    while (*setting && size < sizeof address.sun_path) address.sun_path[size++] = *setting++;
    address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
}

// For segdbg.enable(), where no segdbg is waiting.
void start_segdbg_later(char** arguments, char** environment) {
    helper_environment = environment;
    helper_arguments = arguments;
}

void note_exit(void) { __atomic_store_n(&is_exiting, true, __ATOMIC_SEQ_CST); }

void wait_if_dying(void) {
    if (dying && dying >> 32 == own_pid() && (uint32_t)dying != own_tid()) wait_to_be_frozen();
}

// False if this thread has been here before. Threads that crash later wait for the first to end the process.
static bool begin_dying(void) {
    uint64_t own = (uint64_t)own_pid() << 32 | own_tid(), seen = dying;
    if (seen >> 32 != own_pid() && __sync_bool_compare_and_swap(&dying, seen, own)) return true;
    wait_if_dying();
    return false;
}

// Running out of descriptors is one cause of crashes. The last few are closed then, since the process is dying anyway.
static void make_room_for_descriptors(void) {
    struct rlimit limit = {0};
    syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    if (syscall(SYS_fcntl, limit.rlim_cur - DESCRIPTORS_NEEDED, F_GETFD) < 0) return;
    for (rlim_t last = 1; last <= DESCRIPTORS_NEEDED; last++) syscall(SYS_close, limit.rlim_cur - last);
}

// Anyone may take the socket's name once segdbg has gone.
static bool is_trusted(int line) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (syscall(SYS_getsockopt, line, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
    return peer.uid == 0 || peer.uid == (uid_t)syscall(SYS_geteuid);
}

static bool is_healthy(enum occasion occasion) { return occasion == HANDLING || occasion == SIGNALLING; }

static int connect_to_segdbg(enum occasion occasion) {
    int flags = SOCK_SEQPACKET | SOCK_CLOEXEC | (is_healthy(occasion) ? SOCK_NONBLOCK : 0);
    int line = (int)syscall(SYS_socket, AF_UNIX, flags, 0);
    struct timeval patience = {.tv_sec = FIRST_ANSWER_PATIENCE};
    syscall(SYS_setsockopt, line, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (syscall(SYS_connect, line, &address, address_size) == 0 && is_trusted(line)) return line;
    syscall(SYS_close, line);
    return -1;
}

// The process's memory goes with it, as an open file, since segdbg may not be allowed to open that itself.
static bool greet(int line, enum occasion occasion, const siginfo_t* info, const ucontext_t* context) {
    struct greeting greeting = {.occasion = occasion, .pid = own_pid(), .handled = handled};
    for (size_t at = 0; at < sizeof token; at++) greeting.token[at] = token[at];
    describe(&greeting.own, info, context);
    struct iovec parts[] = {{&greeting, sizeof greeting}, {handled, sizeof handled}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
    union {
        struct cmsghdr header;
        int words[CMSG_SPACE(sizeof(int)) / sizeof(int)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    int memory =
        is_healthy(occasion) ? -1 : (int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDONLY | O_CLOEXEC);
    if (memory >= 0) {
        *(int*)CMSG_DATA(&control.header) = memory;
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    bool was_sent = syscall(SYS_sendmsg, line, &message, MSG_NOSIGNAL) > 0;
    if (memory >= 0) syscall(SYS_close, memory);
    return was_sent;
}

static char answer(int line, struct timespec* patience) {
    char said = 0;
    long ready;
    while ((ready = syscall(SYS_ppoll, &(struct pollfd){line, POLLIN, 0}, 1, patience, NULL, 0)) < 0 &&
           errno == EINTR) {
    }
    if (ready > 0) syscall(SYS_read, line, &said, 1);
    return said;
}

static int become_helper(void* line) {
    if (syscall(SYS_dup3, (long)line, 0, 0) < 0) syscall(SYS_fcntl, 0, F_SETFD, 0);  // it is there already
    syscall(SYS_setsid);  // a signal to the job's group must not cost the report
    syscall(SYS_execve, helper_arguments[0], helper_arguments, helper_environment);
    static const char failure[] = "segdbg: no report, since this process can no longer run sys.executable\n";
    // A full pipe would keep the process from dying.
    if (syscall(SYS_ppoll, &(struct pollfd){2, POLLOUT, 0}, 1, &(struct timespec){0}, NULL, 0) > 0)
        syscall(SYS_write, 2, failure, sizeof failure - 1);
    return 1;
}

// As vfork does, so that a large process needs no memory for it.
static long start_helper(int line) {
    _Alignas(16) char stack[512];
    long pid = clone(become_helper, stack + sizeof stack, CLONE_VM | CLONE_VFORK, (void*)(long)line);
    syscall(SYS_close, line);
    return pid;
}

void hand_over(enum occasion occasion, const siginfo_t* info, const ucontext_t* context) {
    bool is_fatal = occasion == FATAL, needs_helper = helper_arguments != NULL;
    if ((is_fatal && !begin_dying()) || (needs_helper && is_healthy(occasion))) return;
    if (is_fatal) make_room_for_descriptors();
    // segdbg first likes to see what the other threads wait for. There is no time for that if one is about to end the
    // process, or if the helper has yet to start.
    bool is_urgent = needs_helper || __atomic_load_n(&is_exiting, __ATOMIC_SEQ_CST);
    if (is_fatal && is_urgent) freeze_other_threads(info->si_signo);
    int ends[2] = {-1, -1};
    if (needs_helper) {
        syscall(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    } else {
        ends[0] = connect_to_segdbg(occasion);
    }
    int line = ends[0];
    if (line < 0) return;
    long helper = 0;
    bool has_greeted = greet(line, occasion, info, context);
    if (has_greeted && occasion == SIGNALLING) {
        if (answer(line, &(struct timespec){.tv_sec = SIGNALLING_PATIENCE}) == STAY)
            answer(line, &(struct timespec){.tv_sec = COPY_PATIENCE});
    } else if (has_greeted && occasion != HANDLING) {
        if (is_fatal) give_line_to_frozen_threads(line);
        if (needs_helper) helper = start_helper(ends[1]);
        if (answer(line, &(struct timespec){.tv_sec = FIRST_ANSWER_PATIENCE}) == STAY) {
            if (is_fatal && !is_urgent) freeze_other_threads(info->si_signo);
            await_frozen_threads();
            syscall(SYS_sendto, line, "", 1, MSG_NOSIGNAL, NULL, 0);
            answer(line, NULL);
        }
    }
    syscall(SYS_close, line);
    if (helper > 0) syscall(SYS_wait4, helper, NULL, __WALL, NULL);
}
