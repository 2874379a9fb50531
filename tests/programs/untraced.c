// For the tests of the preloaded handler and of counted repeats, called through ctypes.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#ifdef __aarch64__
#define RESULT(context) (context)->uc_mcontext.regs[0]
#define PC(context) (context)->uc_mcontext.pc
#else
#define RESULT(context) (context)->uc_mcontext.gregs[REG_RAX]
#define PC(context) (context)->uc_mcontext.gregs[REG_RIP]
#endif

int read_at(long address) { return *(volatile int*)address; }
void write_to_constant(void) { *(volatile char*)"constant" = 0; }
int divide(int a, int b) { return a / b; }
void trap(void) { __builtin_trap(); }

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
    RESULT((ucontext_t*)context) = 77;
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

static char* closed_page;
static bool was_on_own_stack, has_seen_the_fault;

static _Unwind_Reason_Code look_for_fault(struct _Unwind_Context* frame, void* context) {
    has_seen_the_fault = _Unwind_GetIP(frame) == (_Unwind_Ptr)PC((ucontext_t*)context);
    return has_seen_the_fault ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static void open_page(int number, siginfo_t* info, void* context) {
    stack_t stack;
    was_on_own_stack = sigaltstack(NULL, &stack) == 0 && !(stack.ss_flags & SS_ONSTACK);
    // What is left on the signal stack must not matter any more.
    for (size_t at = 0; was_on_own_stack && at < stack.ss_size; at++) ((char*)stack.ss_sp)[at] = 0x55;
    _Unwind_Backtrace(look_for_fault, context);
    mprotect(closed_page, 1, PROT_READ);
}

// Whether a register is the same after a read of the closed page.
static bool read_keeps_registers(void) {
#ifdef __aarch64__
    // SVE's widest registers make a signal frame outgrow its ucontext.
    if (prctl(PR_SVE_SET_VL, 256) > 0) {
        long last, count;
        __asm__ volatile(".arch_extension sve; index z7.d, #1, #1; ptrue p1.d; ldr %0, [%2]; lastb %0, p1, z7.d; cntd %1"
                         : "=&r"(last), "=&r"(count)
                         : "r"(closed_page)
                         : "v7");
        return last == count;
    }
#endif
    volatile double half = 0.5;
    return half * 3 + *(volatile char*)closed_page == 1.5;
}

// As a JVM does. The handler asks for no signal stack.
void mend_a_fault_in_a_handler(bool results[3]) {
    closed_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = open_page, .sa_flags = SA_SIGINFO}, NULL);
    results[0] = read_keeps_registers();
    results[1] = was_on_own_stack;
    results[2] = has_seen_the_fault;
}
