// Remembers the faults that went to the job's handlers. If the process ends inside one, that fault was the crash.
#include "handler.h"

#include <linux/futex.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

struct moment handled[HANDLED_KEPT];
// For each of them, a word in the frame that called the job's handler. It holds `since` until that stack is used again.
static const volatile uint64_t* marks[HANDLED_KEPT];
static uint32_t taken;
static uint64_t last_told;

static uint64_t now(void) {
    struct timespec time;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static void copy_words(volatile uint64_t* to, const void* from, size_t count) {
    for (size_t at = 0; at < count; at++) to[at] = from ? ((const uint64_t*)from)[at] : 0;
}

void describe(struct moment* moment, const siginfo_t* info, const ucontext_t* context) {
    moment->tid = own_tid();
    moment->thread_pointer = (uintptr_t)__builtin_thread_pointer();
    moment->floats = context ? FLOATS(context) : 0;
    copy_words(moment->info, info, COUNT(moment->info));
    copy_words(moment->context, context, COUNT(moment->context));
}

static bool is_at(const struct moment* moment, const ucontext_t* context) {
    const ucontext_t* saved = (const void*)moment->context;
    return PC(saved) == PC(context) && SP(saved) == SP(context);
}

// One place for each position, so that a handler that probes memory in a loop cannot push its own fault out.
static size_t place_for(const ucontext_t* context) {
    uint32_t tid = own_tid();
    for (size_t at = 0; at < HANDLED_KEPT; at++) {
        if (handled[at].tid == tid && is_at(&handled[at], context)) return at;
    }
    size_t at = 0;
    for (int tries = 0; tries <= HANDLED_KEPT; tries++) {
        at = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED) % HANDLED_KEPT;
        if (!handled[at].is_open) break;
    }
    marks[at] = NULL;
    handled[at].is_open = false;
    return at;
}

// The kernel adds 0 to the word in one atomic step. It would wake a waiter there only if the word were -1234.
static bool is_writable(uintptr_t address) {
    static uint32_t unused;
    int add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, -1234);
    long result = syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, address & ~3UL, add_nothing);
    return result >= 0 || errno != EFAULT;
}

// For a handler that has returned to the faulting instruction. It is only a suspicion, which segdbg checks.
static bool will_fault_again(int number, const siginfo_t* info, const ucontext_t* context) {
    uintptr_t address = plain_address((uintptr_t)info->si_addr);
    if (info->si_code <= 0) return false;
    if (number == SIGBUS && info->si_code == BUS_ADRALN) return true;
    if (number == SIGSEGV || number == SIGBUS) {
        return !(failed_access(context) == WRITE_ACCESS ? is_writable : is_readable)(address);
    }
    if (number == SIGTRAP) return TRAP_REPEATS && info->si_code == TRAP_BRKPT;
    return number == SIGILL || (number == SIGFPE && info->si_code == FPE_INTDIV);
}

void run_handler(const struct wish* wish, int number, siginfo_t* info, ucontext_t* context) {
    // A sandbox's handler answers a system call that its filter has trapped. Ours might be trapped too, and fatally.
    if (number == SIGSYS && info->si_code > 0) {
        wish->function(number, info, context);
        return;
    }
    int error = errno;
    size_t at = place_for(context);
    struct moment* moment = &handled[at];
    // A handler that keeps returning to its fault is timed from the first round.
    if (!moment->is_open || marks[at]) moment->since = now();
    describe(moment, info, context);
    volatile uint64_t mark = moment->since;
    marks[at] = &mark;
    moment->is_open = true;
    moment->was_told = false;
    if (mark > last_told + SECOND) {
        last_told = mark;
        hand_over(HANDLING, info, context);
    }
    errno = error;
    wish->function(number, info, context);
    error = errno;
    if (marks[at] == &mark) {
        moment->is_open = is_at(moment, context) && will_fault_again(number, info, context);
        marks[at] = NULL;
    }
    errno = error;
}

// A handler that leaves by longjmp does not say so, and its mark may last. segdbg makes sure by unwinding.
static bool may_be_in_handler(size_t at) {
    const volatile uint64_t* mark = marks[at];
    return mark && handled[at].tid == own_tid() && is_readable((uintptr_t)mark) && *mark == handled[at].since;
}

static __attribute__((noinline)) void tell_of_leaving(enum occasion occasion) {
    static ucontext_t context;  // too large for a signal stack
    save_position(&context);
    hand_over(occasion, NULL, &context);
    __asm__ volatile("");  // no tail call: the context needs this frame
}

// An exec may fail, and its caller then leaves in another way.
void before_leaving(enum occasion occasion) {
    wait_if_dying();
    bool has_told = false;
    for (size_t at = 0; at < taken && at < HANDLED_KEPT; at++) {
        if (handled[at].was_told || !may_be_in_handler(at)) continue;
        if (!has_told) tell_of_leaving(occasion);
        handled[at].was_told = has_told = true;
    }
}

__attribute__((destructor)) static void at_exit(void) {
    note_exit();
    before_leaving(EXITING);
}

EXPORT void _exit(int status) {
    before_leaving(EXITING);
    ORIGINAL(EXIT, _exit)(status);
    __builtin_unreachable();
}

EXPORT void _Exit(int status) { _exit(status); }

EXPORT int execve(const char* path, char* const arguments[], char* const environment[]) {
    before_leaving(EXECING);
    return ORIGINAL(EXECVE, execve)(path, arguments, environment);
}

EXPORT int execv(const char* path, char* const arguments[]) {
    before_leaving(EXECING);
    return ORIGINAL(EXECV, execv)(path, arguments);
}

EXPORT int execvp(const char* file, char* const arguments[]) {
    before_leaving(EXECING);
    return ORIGINAL(EXECVP, execvp)(file, arguments);
}

static int exec_list(__typeof__(execv)* exec, const char* path, const char* first, va_list rest) {
    va_list counted;
    va_copy(counted, rest);
    size_t count = 1;
    for (const char* each = first; each; each = va_arg(counted, char*)) count++;
    va_end(counted);
    char* arguments[count];
    for (size_t at = 0; at < count; at++) arguments[at] = at ? va_arg(rest, char*) : (char*)first;
    return exec(path, arguments);
}

#define EXEC_LIST(name, exec)                                \
    EXPORT int name(const char* path, const char* first, ...) { \
        va_list rest;                                        \
        va_start(rest, first);                               \
        int result = exec_list(exec, path, first, rest);     \
        va_end(rest);                                        \
        return result;                                       \
    }
EXEC_LIST(execl, execv)
EXEC_LIST(execlp, execvp)
