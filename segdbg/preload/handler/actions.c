// Stands between the kernel and the job's handlers for the fatal signals. The job sees only what it asked for.
//
// Each distinct wish of the job's gets an entry point of its own, and wishes never change. So the kernel's table is the
// only record of which one is in force: no lock is needed, and a child of vfork cannot disturb its parent.
#include "handler.h"

#define OWN_FLAGS (SA_SIGINFO | SA_ONSTACK | (int)SA_RESETHAND)
#define WISHES(each)                                                                                          \
    each(0) each(1) each(2) each(3) each(4) each(5) each(6) each(7) each(8) each(9) each(10) each(11) each(12) \
    each(13) each(14) each(15) each(16) each(17) each(18) each(19) each(20) each(21) each(22) each(23)
#define ENTRY(at) \
    static void entry_##at(int number, siginfo_t* info, void* context) { deliver(&wishes[at], number, info, context); }
#define NAME(index) entry_##index,

static const int fatal_signals[] = {SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS};
static struct wish wishes[24];  // the first is the default
static uint32_t wishes_taken = 1;
static bool is_catching;

WISHES(ENTRY)
static handler* const entries[COUNT(wishes)] = {WISHES(NAME)};

static bool is_caught(int number) {
    for (size_t at = 0; at < COUNT(fatal_signals); at++) {
        if (fatal_signals[at] == number) return is_catching;
    }
    return false;
}

static const struct wish* wish_behind(handler* entry) {
    for (size_t at = 0; at < COUNT(entries); at++) {
        if (entries[at] == entry) return &wishes[at];
    }
    return NULL;
}

static handler* entry_for(struct wish wish) {
    uint32_t at = 0;
    for (; at < wishes_taken && at < COUNT(wishes); at++) {
        if (wishes[at].function == wish.function && wishes[at].flags == wish.flags) return entries[at];
    }
    // With no entry left, a handler runs unseen. The default must still be caught, and only loses its flags.
    if (at == COUNT(wishes) || (at = __atomic_fetch_add(&wishes_taken, 1, __ATOMIC_SEQ_CST)) >= COUNT(wishes))
        return wish.function ? NULL : entries[0];
    wishes[at] = wish;
    return entries[at];
}

// An ignored signal is left as it is, since an exec must inherit that.
static struct sigaction for_kernel(int number, struct sigaction action) {
    if (action.sa_handler == SIG_IGN || wish_behind(action.sa_sigaction)) return action;
    handler* entry = entry_for((struct wish){action.sa_sigaction, action.sa_flags & OWN_FLAGS});
    if (!entry) return action;
    // After an overflow there is no room on the thread's own stack.
    bool may_lack_room = number == SIGSEGV || action.sa_handler == SIG_DFL;
    action.sa_flags = (action.sa_flags & ~(int)SA_RESETHAND) | SA_SIGINFO | (may_lack_room ? SA_ONSTACK : 0);
    action.sa_sigaction = entry;
    return action;
}

static void for_job(struct sigaction* action) {
    const struct wish* wish = wish_behind(action->sa_sigaction);
    if (!wish) return;
    action->sa_sigaction = wish->function;
    action->sa_flags = (action->sa_flags & ~OWN_FLAGS) | wish->flags;
}

EXPORT int sigaction(int number, const struct sigaction* action, struct sigaction* old) {
    if (!is_caught(number)) return ORIGINAL(SIGACTION, sigaction)(number, action, old);
    struct sigaction own;
    if (action) own = for_kernel(number, *action);
    int result = ORIGINAL(SIGACTION, sigaction)(number, action ? &own : NULL, old);
    if (result == 0 && old) for_job(old);
    return result;
}

// For an action that was set without our sigaction.
static void adopt(int number) {
    struct sigaction action;
    if (ORIGINAL(SIGACTION, sigaction)(number, NULL, &action) == 0) sigaction(number, &action, NULL);
}

static sighandler_t set_with(enum original which, int number, sighandler_t function) {
    struct sigaction old = {.sa_handler = ORIGINAL(which, signal)(number, function)};
    if (is_caught(number)) adopt(number);
    for_job(&old);
    return old.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t function) { return set_with(SIGNAL, number, function); }

// What `signal` is called in code that was compiled as strict C.
EXPORT sighandler_t __sysv_signal(int number, sighandler_t function) { return set_with(SYSV_SIGNAL, number, function); }

void catch_signals(void) {
    is_catching = true;
    for (size_t at = 0; at < COUNT(fatal_signals); at++) adopt(fatal_signals[at]);
}

void reset_to_default(int number) { sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL); }
