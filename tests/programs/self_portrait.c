// Prints all that a process inherits.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char** argv, char** envp) {
    for (int n = 0; n < argc; n++) printf("argv %s\n", argv[n]);
    for (; *envp; envp++) printf("env %s\n", *envp);
    for (int fd = 0; fd < 1024; fd++) {
        struct stat file;
        if (fstat(fd, &file) == 0) printf("fd %d %o %x\n", fd, file.st_mode & S_IFMT, fcntl(fd, F_GETFL));
    }
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0)
            printf("signal %d %d %d\n", number, action.sa_handler == SIG_IGN, sigismember(&blocked, number));
    }
    for (int kind = 0; kind < RLIMIT_NLIMITS; kind++) {
        struct rlimit limit;
        getrlimit(kind, &limit);
        printf("limit %d %lu %lu\n", kind, limit.rlim_cur, limit.rlim_max);
    }
    printf("personality %x umask %o group %d cwd %s\n", personality(0xffffffff), umask(0), getpgrp(), getcwd(NULL, 0));
    return 42;
}
