// Stops a dying process's other threads without ptrace. Each sends its registers to segdbg, and never runs again.
#include "handler.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <time.h>

// libc keeps this signal for itself, and lets no thread block it.
#define UNBLOCKABLE 33
#define PATIENCE_MS 1000

struct kernel_action {
    handler* function;
    unsigned long flags;
    void* restorer;
    uint64_t mask;
};

static int line_to_segdbg = -1;
static uint32_t still_running;

static _Noreturn void sleep_for_ever(uint64_t blocked) {
    for (;;) syscall(SYS_ppoll, NULL, 0, NULL, &blocked, KERNEL_MASK_SIZE);
}

static void nap(void) { syscall(SYS_nanosleep, &(struct timespec){0, SECOND / 1000}, NULL); }

_Noreturn void wait_to_be_frozen(void) { sleep_for_ever(~(1ULL << (UNBLOCKABLE - 1))); }

static void freeze(int number, siginfo_t* info, void* context) {
    (void)number;
    struct moment moment = {0};
    describe(&moment, info, context);
    while (__atomic_load_n(&line_to_segdbg, __ATOMIC_SEQ_CST) < 0) nap();
    syscall(SYS_sendto, line_to_segdbg, &moment, sizeof moment, MSG_NOSIGNAL, NULL, 0);
    __atomic_fetch_sub(&still_running, 1, __ATOMIC_SEQ_CST);
    sleep_for_ever(~0ULL);
}

static uint32_t number_in(const char* text) {
    uint32_t number = 0;
    while (*text >= '0' && *text <= '9') number = number * 10 + (uint32_t)(*text++ - '0');
    return number;
}

void give_line_to_frozen_threads(int line) { __atomic_store_n(&line_to_segdbg, line, __ATOMIC_SEQ_CST); }

static void ask_to_freeze(uint32_t tid) {
    if (tid && tid != own_tid() && syscall(SYS_tgkill, own_pid(), tid, UNBLOCKABLE) == 0) {
        __atomic_fetch_add(&still_running, 1, __ATOMIC_SEQ_CST);
    }
}

// `number` is the fatal signal. Its action is the pattern, since it has the return path that this libc gives handlers.
void freeze_other_threads(int number) {
    struct kernel_action action;
    if (syscall(SYS_rt_sigaction, number, NULL, &action, KERNEL_MASK_SIZE) != 0) return;
    action = (struct kernel_action){freeze, action.flags | SA_SIGINFO | SA_ONSTACK, action.restorer, ~0ULL};
    if (syscall(SYS_rt_sigaction, UNBLOCKABLE, &action, NULL, KERNEL_MASK_SIZE) != 0) return;
    ask_to_freeze(own_pid());  // the main thread is the likeliest to exit, and listing the others takes a while
    static _Alignas(struct dirent) char entries[4096];
    long folder = syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC), size;
    while ((size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
        for (const struct dirent* entry = (void*)entries; (char*)entry < entries + size;
             entry = (const void*)((const char*)entry + entry->d_reclen)) {
            uint32_t tid = number_in(entry->d_name);
            if (tid != own_pid()) ask_to_freeze(tid);
        }
    }
    syscall(SYS_close, folder);
}

// A thread in a disk or GPU driver wait cannot stop, and is left out.
void await_frozen_threads(void) {
    for (int waited = 0; waited < PATIENCE_MS && __atomic_load_n(&still_running, __ATOMIC_SEQ_CST); waited++) {
        nap();
    }
}
