// For the tests of the preloaded handler and of counted repeats, called through ctypes.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

int read_at(long address) { return *(volatile int*)address; }
void write_to_constant(void) { *(volatile char*)"constant" = 0; }
int divide(int a, int b) { return a / b; }

static int with_large_buffer(long address) {
    volatile char buffer[1 << 16] = {0};
    return read_at(address) + buffer[0];
}
int one_caller(long address) { return with_large_buffer(address); }
int another_caller(long address) { return with_large_buffer(address); }

static bool aborts;

static void fail_to_exec(int number) {
    execl("/nowhere/debugger", "debugger", NULL);
    aborts ? abort() : _exit(3);
}

void install_handler_that_fails_to_exec(bool then_aborts) {
    aborts = then_aborts;
    signal(SIGSEGV, fail_to_exec);
}

static void answer_call(int number, siginfo_t* info, void* context) {
    ((ucontext_t*)context)->uc_mcontext.gregs[REG_RAX] = 77;
}

// As a browser's sandbox does.
void answer_socket_calls_in_a_handler(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = answer_call, .sa_flags = SA_SIGINFO}, NULL);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules});
}
