// A program with no libc, so that its core is small. Its handler has no SA_SIGINFO, and sends it SIGABRT.
#include <asm/signal.h>
#include <asm/unistd.h>

#define CALLED __attribute__((noinline, noipa))

static long call(long number, long first, long second, long third, long fourth) {
    register long x8 asm("x8") = number, x0 asm("x0") = first, x1 asm("x1") = second;
    register long x2 asm("x2") = third, x3 asm("x3") = fourth;
    asm volatile("svc #0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}

CALLED void give_up(int number) {
    long pid = call(__NR_getpid, 0, 0, 0, 0);
    call(__NR_tgkill, pid, pid, SIGABRT, 0);
}

CALLED void store(double *cell, double value) {
    asm volatile(".inst 0x2538c01f" ::: "v31");  // mov z31.b, #0, which puts the SVE state in the signal frame
    cell[3] = value;
}

CALLED int middle(double value) {
    store(0, value);
    return 1;
}

CALLED int outer(void) { return middle(2.5) + 1; }

void _start(void) {
    static struct sigaction action = {.sa_handler = give_up};
    call(__NR_rt_sigaction, SIGSEGV, (long)&action, 0, 8);
    call(__NR_exit, outer(), 0, 0, 0);
}
