// Faults and signal handlers for the end-to-end tests, called through ctypes.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cassert>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>

#define EXPORT extern "C" __attribute__((noinline))

#ifdef __aarch64__
#define BREAKPOINT "brk #0xf000"
#define STORE_WITH_CLEAN_REGISTERS "mov x0, #0; mov x1, #0; mov x2, #0; strb wzr, [%0]"
#define CLEANED "x0", "x1", "x2"
#define STORE_AT_0X28 "mov x0, #0x28\nstr wzr, [x0]\n"
#define CALL_NAMELESS "str x30, [sp, -16]!\n.cfi_adjust_cfa_offset 16\n.cfi_rel_offset 30, 0\nbl .Lnameless\nbrk 1\n"
#else
#define BREAKPOINT "int3"
#define STORE_WITH_CLEAN_REGISTERS "xor %%eax, %%eax; xor %%edx, %%edx; movb $1, (%0)"
#define CLEANED "rax", "rdx"
#define STORE_AT_0X28 "movl $1, 0x28\n"
#define CALL_NAMELESS "push %rax\n.cfi_adjust_cfa_offset 8\ncall .Lnameless\nud2\n"
#endif

namespace faults {
template <typename T>
struct Cell {
    __attribute__((always_inline)) static inline void inlined_store(volatile T* place) { *place = 1; }
    __attribute__((noinline)) static void store(volatile T* place) {
        inlined_store(place);
        asm volatile("");
    }
};
}  // namespace faults

EXPORT void write_at(long address) {
    faults::Cell<int>::store(reinterpret_cast<int*>(address));
    asm volatile("");
}
EXPORT int read_at(long address) { return *reinterpret_cast<volatile int*>(address); }
EXPORT void call_at(long address) {
    reinterpret_cast<void (*)()>(address)();
    asm volatile("");
}
EXPORT int divide(int a, int b) { return a / b; }
EXPORT void trap() { __builtin_trap(); }
EXPORT void breakpoint() { asm volatile(BREAKPOINT); }
EXPORT void fail_assert() { assert(getpid() == 0 && "the widget is bent"); }
EXPORT void free_twice() {
    void* volatile block = malloc(8);
    free(block);
    free(block);
}
EXPORT void fail_check() {
    std::string words = "F0101 00:00:00.0 1 widgets.cc:7] Check failed: the widget is straight\n";
    for (int frame = 0; frame < 20; frame++) words += "    @ 0x7f0000001000 (unknown)\n";
    write(2, words.data(), words.size());
    abort();
}
EXPORT void throw_error() { throw std::out_of_range("no such widget: 7"); }
EXPORT void forbid_getppid() {
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    sock_fprog filter = {4, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}
EXPORT void crash_on_thread() { std::thread([] { write_at(0x18); }).join(); }
EXPORT void smash_stack() {
    memset(__builtin_frame_address(0), 0x41, 256);
    asm volatile("" ::: "memory");
}
EXPORT int recurse(int depth) {
    volatile int pad = depth;
    return (depth ? recurse(depth - 1) : read_at(0)) + pad;
}
EXPORT void crash_after_main_thread() {
    pthread_t main_thread = pthread_self();
    std::thread([main_thread] {
        pthread_join(main_thread, nullptr);
        write_at(0x20);
    }).detach();
    pthread_exit(nullptr);
}

// As glibc 2.42 lays a stack out: above a guard region, in a mapping that it shares with its neighbours.
EXPORT int overflow_guarded_stack() {
    const size_t guard = getpagesize(), size = 16 * guard;
    const int guard_install = 102;
    char* stacks = static_cast<char*>(mmap(nullptr, 3 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (madvise(stacks + size, guard, guard_install)) return -1;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks + size + guard, size - guard);
    pthread_t thread;
    pthread_create(&thread, &attributes, [](void*) -> void* { return reinterpret_cast<void*>(recurse(1 << 30)); }, nullptr);
    return pthread_join(thread, nullptr);
}

static thread_local sigjmp_buf* recovery;
static std::string style;

EXPORT void probe(long address) {
    sigjmp_buf here;
    recovery = &here;
    if (!sigsetjmp(here, 1)) read_at(address);
    recovery = nullptr;
}

static void on_fault(int number, siginfo_t* info, void*) {
    if (recovery && style == "slow") read(0, &number, 1);
    if (recovery) siglongjmp(*recovery, 1);
    if (style == "mend") {
        mprotect(reinterpret_cast<void*>(reinterpret_cast<long>(info->si_addr) & -getpagesize()), 1, PROT_READ | PROT_WRITE);
        return;
    }
    if (style == "exit") _exit(3);
    if (style == "abort") abort();
    if (style == "chatter") {
        for (int line = 0; line < 5000; line++) write(-1, "", 0);
        abort();
    }
    if (style == "exec") {
        for (int line = 0; line < 300; line++) write(-1, "", 0);
        execlp("sh", "sh", "-c", "exit 4", nullptr);
    }
    while (style == "hang") pause();
    while (style == "spin") asm volatile("" ::: "memory");
    if (style == "probe-then-raise")
        for (int round = 0; round < 40; round++) probe(0x999);
    if (style == "fault") {
        style = "abort";
        read_at(0x777);
    }
    signal(number, SIG_DFL);
    if (style == "kill") kill(getpid(), number);
    if (style == "raise" || style == "raise-when-unblocked" || style == "probe-then-raise") raise(number);
}

EXPORT void install_handler(const char* name) {
    style = name;
    stack_t stack = {malloc(1 << 18), 0, 1 << 18};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    if (style != "raise-when-unblocked" && style != "kill") action.sa_flags |= SA_NODEFER;
    if (style == "abort" || style == "fault") action.sa_flags |= SA_ONSTACK;
    sigaction(SIGSEGV, &action, nullptr);
}

EXPORT void touch_protected_page(int rounds) {
    auto* page = static_cast<volatile char*>(mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    static volatile int round;  // in memory, so that every fault has the same registers
    for (round = 0; round < rounds; round = round + 1) {
        mprotect(const_cast<char*>(page), 4096, PROT_NONE);
        asm volatile(STORE_WITH_CLEAN_REGISTERS ::"r"(page) : CLEANED, "memory");
    }
}

__attribute__((noinline)) static void exit_deep_down(int depth) {
    depth ? exit_deep_down(depth - 1) : _exit(0);
    asm volatile("");
}

// Leaves the signal frame of a recovered fault in the untouched part of a later, deeper frame.
EXPORT void recover_then(int ending) {
    probe(0x111);
    volatile char* untouched = static_cast<char*>(alloca(1 << 16));
    untouched[0] = 0;
    if (ending == 0) _exit(0);
    if (ending == 1) abort();
    exit_deep_down(2000);
}

// A function with no symbol, just after one whose symbol has no size.
asm(".text\n.globl sizeless_neighbour\n.type sizeless_neighbour, @function\nsizeless_neighbour:\n"
    ".cfi_startproc\nret\n.cfi_endproc\n"
    ".Lnameless:\n.cfi_startproc\n" STORE_AT_0X28 "ret\n.cfi_endproc\n"
    ".globl call_nameless\n.type call_nameless, @function\ncall_nameless:\n"
    ".cfi_startproc\n" CALL_NAMELESS ".cfi_endproc\n"
    ".size call_nameless, .-call_nameless\n");
