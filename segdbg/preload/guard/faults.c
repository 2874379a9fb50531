// Lets a job live through a short read past a block. Every other SIGSEGV goes where the job has asked for it to go.
#include "guard.h"

#include <errno.h>

sighandler_t bsd_signal(int number, sighandler_t handler);

static struct sigaction jobs_action;
static bool is_catching;

static void on_fault(int number, siginfo_t* info, void* context) {
    int error = errno;
    bool was_sent = info->si_code <= 0;
    enum access access = was_sent ? UNKNOWN_ACCESS : failed_access(context);
    bool is_tolerated = !was_sent && (follow_call(info->si_addr, context) ||
                                      (access != WRITE_ACCESS && tolerate_read(info->si_addr, access == READ_ACCESS)));
    errno = error;
    struct sigaction action = jobs_action;
    if (is_tolerated || (was_sent && action.sa_handler == SIG_IGN)) return;
    watch_calls(false);  // a report names only code that is executable
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        __sigaction(number, &action, NULL);  // the instruction runs again, and now ends the process
        if (was_sent) (void)raise(number);
        return;
    }
    if (action.sa_flags & SA_RESETHAND) jobs_action.sa_handler = SIG_DFL;
    action.sa_sigaction(number, info, context);
}

// The handler runs on the stack, and under the mask, that the job asked for.
static int install(const struct sigaction* action) {
    struct sigaction own = jobs_action = *action;
    own.sa_sigaction = on_fault;
    own.sa_flags = (int)(((unsigned)own.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
    return __sigaction(SIGSEGV, &own, NULL);
}

void catch_faults(void) {
    struct sigaction inherited;
    is_catching = __sigaction(SIGSEGV, NULL, &inherited) == 0 && install(&inherited) == 0;
}

EXPORT int sigaction(int number, const struct sigaction* action, struct sigaction* old) {
    if (number != SIGSEGV || !is_catching) return __sigaction(number, action, old);
    struct sigaction before = jobs_action;
    // subprocess resets the handlers in a child of vfork, where `jobs_action` is still the parent's.
    int result = !action ? 0 : is_vfork_child() ? __sigaction(number, action, NULL) : install(action);
    if (old) *old = before;
    return result;
}

EXPORT sighandler_t signal(int number, sighandler_t handler) {
    if (number != SIGSEGV) return bsd_signal(number, handler);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, old;
    return sigaction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}
