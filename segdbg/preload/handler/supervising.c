// Lets segdbg read a worker before its parent's signal ends it. That is done in the parent, since nothing can run in a
// process that has been sent SIGKILL. segdbg decides whether the signal means that the worker is stuck.
#include "handler.h"

#include <sys/wait.h>

// The signals of model/supervisors.py.
static bool may_end_worker(int number) {
    return number == SIGABRT || number == SIGUSR1 || number == SIGTERM || number == SIGKILL;
}

static bool is_live_child(pid_t pid) {
    siginfo_t ended = {0};
    return pid > 0 && syscall(SYS_waitid, P_PID, pid, &ended, WEXITED | WNOHANG | WNOWAIT, NULL) == 0 && !ended.si_pid;
}

EXPORT int kill(pid_t pid, int number) {
    int error = errno;
    if (may_end_worker(number) && is_live_child(pid)) {
        siginfo_t signal = {.si_signo = number, .si_code = SI_USER};
        signal.si_pid = pid;
        hand_over(SIGNALLING, &signal, NULL);
    }
    errno = error;
    return ORIGINAL(KILL, kill)(pid, number);
}
