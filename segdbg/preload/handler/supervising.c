// Lets segdbg read a worker before its parent's signal ends it. That is done in the parent, since nothing can run in a
// process that has been sent SIGKILL. segdbg decides whether the signal means that the worker is stuck.
#include "handler.h"

#include <fcntl.h>
#include <sys/wait.h>

// In any case, and anywhere near the start. segdbg takes the closer look.
static bool is_in_command_line(const char* name) {
    char text[512];
    int file = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    long size = syscall(SYS_read, file, text, sizeof text);
    syscall(SYS_close, file);
    for (long start = 0; start < size; start++) {
        long same = 0;
        while (name[same] && start + same < size && (text[start + same] | ' ') == name[same]) same++;
        if (!name[same]) return true;
    }
    return false;
}

// The endings of model/supervisors.py. Any other parent's `terminate` or `kill` must not wait for segdbg.
static bool may_end_worker(int number) {
    if (number == SIGUSR1 || number == SIGTERM) return is_in_command_line("celery");
    return number == SIGABRT || (number == SIGKILL && is_in_command_line("uwsgi"));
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
