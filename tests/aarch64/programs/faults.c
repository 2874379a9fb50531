// The faults that only aarch64 has, called through ctypes. It is built with signed return addresses.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((noinline, noipa))
#define KEEP_FRAME asm volatile("" ::: "memory")

static _Alignas(64) char bytes[128];
static const long constant = 7;

static void give_up(int number) { abort(); }

EXPORT long read_field(long *item) { return item[1]; }
EXPORT void write_element(int *items, long index) { items[index] = 1; }
EXPORT void write_constant(long tag) { write_element((int *)((long)&constant | tag << 56), 0); }
EXPORT void add_atomically(long *counter) {
    __atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST);
    KEEP_FRAME;
}
EXPORT void add_across_a_line(void) {
    add_atomically((long *)(bytes + 61));
    KEEP_FRAME;
}
EXPORT void call(void (*function)(void)) {
    function();
    KEEP_FRAME;
}
EXPORT void call_between_instructions(void) { call((void (*)(void))((long)give_up + 2)); }
EXPORT void trap(void) { __builtin_trap(); }
EXPORT void run_zeros(void) { asm volatile("udf #0"); }
EXPORT void use_new_instruction(void) { asm volatile(".inst 0x19010440"); }  // cpyfp, from Armv8.8
EXPORT int recurse(int depth) {
    volatile int pad[50] = {depth};
    return recurse(depth + 1) + pad[0];
}
EXPORT void return_to(long address) {
    getpid();
    ((volatile long *)__builtin_frame_address(0))[1] = address;
}
EXPORT void clear_past_the_end(void) {
    long page = getpagesize();
    char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages + page, page);
    memset(pages, 0, 3 * page);
    KEEP_FRAME;
}

// A signal frame has the whole SVE state only if the thread has used that since its last system call.
EXPORT void fault_with_handler(int has_sve) {
    signal(SIGSEGV, give_up);
    if (has_sve) asm volatile(".inst 0x2538c000" ::: "v0");  // mov z0.b, #0
    read_field(NULL);
    KEEP_FRAME;
}
