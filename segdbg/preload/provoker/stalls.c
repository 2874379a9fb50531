// When a library releases the GIL, a timer is set for that thread, whose signal's handler sleeps. So the thread
// stalls at any instruction of the library, while the others go on.
#include "provoker.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// It is ignored by default, so one that comes after an exec does no harm.
#define STALL SIGURG
#define LONGEST_STALL 2000
// The timer is set to between 1 and 2 to the power of this microseconds, as calls are of any length.
#define DOUBLINGS 11

static const char* libraries;
static void* (*release_gil)(void);
static pthread_key_t at_thread_exit;
static PER_THREAD int timer;
static PER_THREAD bool has_timer, is_set;

static void set_timer(long microseconds) {
    int error = errno;
    struct itimerspec when = {.it_value = {0, microseconds * 1000}};
    is_set = microseconds != 0;
    syscall(SYS_timer_settime, timer, 0, &when, NULL);
    errno = error;
}

static void stall(int number) {
    (void)number;
    if (is_set) delay(LONGEST_STALL);
    is_set = false;
}

static void delete_timer(void* unused) {
    (void)unused;
    if (has_timer) syscall(SYS_timer_delete, timer);
    has_timer = is_set = false;
}

static void forget_timer(void) { has_timer = is_set = false; }

static bool make_timer(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = STALL};
    // The thread's id follows `sigev_notify`. Each libc has another name for it.
    (&event.sigev_notify)[1] = (int)syscall(SYS_gettid);
    int error = errno;
    has_timer = syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0;
    errno = error;
    return has_timer && pthread_setspecific(at_thread_exit, &timer) == 0;
}

static bool is_suspect(void* code) {
    static PER_THREAD struct { void* code; bool is_suspect; } known[16];
    size_t at = (uintptr_t)code / 4 % COUNT(known);
    Dl_info library;
    if (known[at].code != code && dladdr(code, &library) && library.dli_fname) {
        const char* slash = strrchr(library.dli_fname, '/');
        const char* name = slash ? slash + 1 : library.dli_fname;
        const char* found = strstr(libraries, name);
        known[at].code = code;
        known[at].is_suspect = !libraries[1] || (found && found[-1] == ',' && found[strlen(name)] == ',');
    }
    return known[at].code == code && known[at].is_suspect;
}

// The job may have put in a handler of its own since.
static bool owns_signal(void) {
    struct sigaction action;
    return sigaction(STALL, NULL, &action) == 0 && action.sa_handler == stall;
}

static void* release_gil_and_set_timer(void) {
    void* thread_state = release_gil();  // first, since dladdr may wait for a thread that needs the GIL
    if (has_threads && is_suspect(__builtin_return_address(0)) && owns_signal() && (has_timer || make_timer())) {
        long least = 1L << random_below(DOUBLINGS);
        set_timer(least + random_below((uint32_t)least));
    }
    return thread_state;
}

// LD_PRELOAD alone cannot replace a function of a Python that is linked statically.
static int redirect_in_python(struct dl_phdr_info* library, size_t size, void* unused) {
    (void)size, (void)unused;
    struct replacement replacement = {"PyEval_SaveThread", (uintptr_t)release_gil_and_set_timer};
    const ElfW(Sym)* original = definition_in(library, replacement.name);
    if (!original) return 0;
    release_gil = (void* (*)(void))(library->dlpi_addr + original->st_value);
    redirect_definition(library, &replacement);
    return 1;
}

void start_stalling(const char* names) {
    struct sigaction before, action = {.sa_handler = stall, .sa_flags = SA_RESTART};
    libraries = names;
    if (!names || sigaction(STALL, NULL, &before) != 0 || before.sa_handler != SIG_DFL) return;
    if (pthread_key_create(&at_thread_exit, delete_timer) == 0 && dl_iterate_phdr(redirect_in_python, NULL)) {
        sigaction(STALL, &action, NULL);
        pthread_atfork(NULL, NULL, forget_timer);
    }
}

// A signal would end these calls early, whatever SA_RESTART says, so the timer is stopped before them.
#define UNINTERRUPTED(name)                                                                  \
    static long (*next_##name)(long, long, long, long, long, long);                          \
    EXPORT long uninterrupted_##name(long, long, long, long, long, long) __asm__(#name);     \
    long uninterrupted_##name(long a, long b, long c, long d, long e, long f) {              \
        if (is_set) set_timer(0);                                                            \
        return NEXT(name)(a, b, c, d, e, f);                                                 \
    }

UNINTERRUPTED(sleep)
UNINTERRUPTED(usleep)
UNINTERRUPTED(nanosleep)
UNINTERRUPTED(clock_nanosleep)
UNINTERRUPTED(pause)
UNINTERRUPTED(sigsuspend)
UNINTERRUPTED(sigwaitinfo)
UNINTERRUPTED(sigtimedwait)
UNINTERRUPTED(poll)
UNINTERRUPTED(ppoll)
UNINTERRUPTED(select)
UNINTERRUPTED(pselect)
UNINTERRUPTED(epoll_wait)
UNINTERRUPTED(epoll_pwait)
UNINTERRUPTED(sem_timedwait)
UNINTERRUPTED(semop)
UNINTERRUPTED(msgrcv)
UNINTERRUPTED(msgsnd)
UNINTERRUPTED(accept)
UNINTERRUPTED(accept4)
UNINTERRUPTED(connect)
UNINTERRUPTED(recv)
UNINTERRUPTED(recvfrom)
UNINTERRUPTED(recvmsg)
UNINTERRUPTED(send)
UNINTERRUPTED(sendto)
UNINTERRUPTED(sendmsg)
UNINTERRUPTED(write)
UNINTERRUPTED(writev)
