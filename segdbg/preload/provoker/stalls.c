// When a library releases the GIL, a timer is set for that thread, whose signal's handler sleeps. So the thread
// stalls again and again, at any instruction of the library, while the others go on.
#include "provoker.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef sigev_notify_thread_id  // older releases of glibc lack the name
#define sigev_notify_thread_id _sigev_un._tid
#endif

// This signal is ignored by default, so one that comes after an exec does no harm.
#define STALL SIGURG
// A call is stalled about once, and a long one about once in so many microseconds.
#define SHORTEST_PACE 10
#define LONGEST_PACE 1000
#define MOST_STALLS_IN_A_CALL 64
#define SHORTEST_STALL 50
#define LONGEST_STALL 2000

// A place in a library at which it releases the GIL.
struct call {
    void* code;
    bool is_suspect;
    uint32_t microseconds;  // how long the last one took that was not stalled
};

static const char* libraries;
static bool threads_meet;
static void* (*release_gil)(void);
static void (*take_gil)(void*);
static pthread_key_t at_thread_exit;
static PER_THREAD int timer;
static PER_THREAD bool has_timer;
static PER_THREAD volatile uint32_t pace, stalls_left;
static PER_THREAD struct call* timed_call;
static PER_THREAD int64_t timed_since;

static void set_timer(long microseconds) {
    int error = errno;
    struct itimerspec when = {.it_value = {0, microseconds * 1000}};
    syscall(SYS_timer_settime, timer, 0, &when, NULL);
    errno = error;
}

static void stop_stalling(void) {
    if (!stalls_left) return;
    stalls_left = 0;
    set_timer(0);
}

// It sleeps long enough for another thread to make the same call meanwhile.
static void stall(int number) {
    (void)number;
    uint32_t length = SHORTEST_STALL + 4 * pace;
    stalls_left = stalls_left && delay(length < LONGEST_STALL ? length : LONGEST_STALL) ? stalls_left - 1 : 0;
    if (stalls_left) set_timer(1 + random_below(pace));
}

static void forget_timer(void) {
    has_timer = false;
    stalls_left = 0;
}

static void delete_timer(void* unused) {
    (void)unused;
    stop_stalling();
    if (has_timer) syscall(SYS_timer_delete, timer);
    has_timer = false;
}

static bool make_timer(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = STALL};
    event.sigev_notify_thread_id = (int)syscall(SYS_gettid);
    int error = errno;
    has_timer = syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0;
    errno = error;
    return has_timer && pthread_setspecific(at_thread_exit, &timer) == 0;
}

static bool is_listed(const char* name) {
    size_t length = strlen(name);
    for (const char* comma = libraries; comma; comma = strchr(comma + 1, ','))
        if (length && !strncmp(comma + 1, name, length) && comma[1 + length] == ',') return true;
    return false;
}

static struct call* call_at(void* code) {
    static PER_THREAD struct call known[16];
    struct call* call = &known[(uintptr_t)code / 4 % COUNT(known)];
    Dl_info library;
    if (call->code == code) return call;
    *call = (struct call){code, !libraries[1], SHORTEST_PACE << random_below(7)};
    if (!call->is_suspect && dladdr(code, &library) && library.dli_fname) {
        const char* slash = strrchr(library.dli_fname, '/');
        call->is_suspect = is_listed(slash ? slash + 1 : library.dli_fname);
    }
    return call;
}

// The handler is put in late. Python's `signal` notes the handlers as it starts, and could not restore this one.
static bool owns_signal(void) {
    struct sigaction present, own = {.sa_handler = stall, .sa_flags = SA_RESTART};
    if (sigaction(STALL, NULL, &present) != 0) return false;
    return present.sa_handler == stall || (present.sa_handler == SIG_DFL && sigaction(STALL, &own, NULL) == 0);
}

// Half of the calls are left alone, so that they can overtake a stalled one. Those are timed.
static void* release_gil_and_set_timer(void) {
    void* thread_state = release_gil();  // first, since dladdr may wait for a thread that needs the GIL
    struct call* call = has_threads ? call_at(__builtin_return_address(0)) : NULL;
    if (!call || !call->is_suspect) return thread_state;
    if (threads_meet) {
        meet();
    } else if (random_below(2)) {
        timed_call = call;
        timed_since = now();
    } else if (owns_signal() && (has_timer || make_timer())) {
        pace = call->microseconds < LONGEST_PACE ? call->microseconds : LONGEST_PACE;
        stalls_left = MOST_STALLS_IN_A_CALL;
        set_timer(1 + random_below(pace));
    }
    return thread_state;
}

static void stop_timer_and_take_gil(void* thread_state) {
    stop_stalling();
    if (timed_call) timed_call->microseconds = (uint32_t)((now() - timed_since) / 1000) + SHORTEST_PACE;
    timed_call = NULL;
    take_gil(thread_state);
}

// LD_PRELOAD alone cannot replace a function of a Python that is linked statically.
static int redirect_in_python(struct dl_phdr_info* library, size_t size, void* unused) {
    (void)size, (void)unused;
    struct replacement releasing = {"PyEval_SaveThread", (uintptr_t)release_gil_and_set_timer};
    struct replacement taking = {"PyEval_RestoreThread", (uintptr_t)stop_timer_and_take_gil};
    const ElfW(Sym)*release = definition_in(library, releasing.name), *take = definition_in(library, taking.name);
    if (!release || !take) return 0;
    release_gil = (void* (*)(void))(library->dlpi_addr + release->st_value);
    take_gil = (void (*)(void*))(library->dlpi_addr + take->st_value);
    redirect_definition(library, &releasing);
    redirect_definition(library, &taking);
    return 1;
}

void start_stalling(const char* names, bool meets) {
    libraries = names;
    threads_meet = meets;
    if (!names || pthread_key_create(&at_thread_exit, delete_timer) != 0) return;
    if (dl_iterate_phdr(redirect_in_python, NULL)) pthread_atfork(NULL, NULL, forget_timer);
}

// A signal would end these calls early, whatever SA_RESTART says, so the timer is stopped before them.
// Each is looked up at the start: later, dlsym could run in a signal handler, or wait for a thread that is in dlopen.
#define UNINTERRUPTED(name)                                                                  \
    static long (*next_##name)(long, long, long, long, long, long);                          \
    __attribute__((constructor)) static void find_##name(void) {                             \
        if (!NEXT(name)) dlerror(); /* the job is not to find this error */                  \
    }                                                                                        \
    EXPORT long uninterrupted_##name(long, long, long, long, long, long) __asm__(#name);     \
    long uninterrupted_##name(long a, long b, long c, long d, long e, long f) {              \
        stop_stalling();                                                                     \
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
UNINTERRUPTED(semtimedop)
UNINTERRUPTED(msgrcv)
UNINTERRUPTED(msgsnd)
UNINTERRUPTED(accept)
UNINTERRUPTED(accept4)
UNINTERRUPTED(connect)
UNINTERRUPTED(recv)
UNINTERRUPTED(recvfrom)
UNINTERRUPTED(recvmsg)
UNINTERRUPTED(recvmmsg)
UNINTERRUPTED(send)
UNINTERRUPTED(sendto)
UNINTERRUPTED(sendmsg)
UNINTERRUPTED(sendmmsg)
UNINTERRUPTED(write)
UNINTERRUPTED(writev)
// Code that was built with _FORTIFY_SOURCE calls these instead.
UNINTERRUPTED(__poll_chk)
UNINTERRUPTED(__ppoll_chk)
UNINTERRUPTED(__recv_chk)
UNINTERRUPTED(__recvfrom_chk)
