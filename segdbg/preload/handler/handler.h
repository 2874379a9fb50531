// The handler: catches a fatal signal with no tracer, and hands the process over to segdbg.
// It is loaded into every program of a job, whatever its libc, so it names no libc and uses very little of one.
// launch/untraced/messages.py must agree with the structs here.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../cpu.h"
#include "../dynamic_symbols.h"

#ifdef UNKNOWN_CPU
#error "The handler does not know this CPU."
#endif
#define KERNEL_MASK_SIZE 8
#define SECOND 1000000000ULL
#define HANDLED_KEPT 32

// What the kernel told a handler: the starts of its siginfo and its ucontext.
struct moment {
    uint32_t tid;
    uint16_t is_open;   // the job's handler has not returned, or has returned without mending the fault
    uint16_t was_told;  // that handler has tried to exit or exec, so the fault has its report
    uint64_t since;     // CLOCK_MONOTONIC
    uintptr_t thread_pointer;
    uint64_t info[3], context[57];
    uintptr_t floats;  // the address of the floating-point registers
};

enum occasion { FATAL, EXITING, EXECING, HANDLING, SIGNALLING };

// A connection starts with this, followed by all of `handled`.
struct greeting {
    char token[16];
    uint32_t occasion, pid;
    const struct moment* handled;
    struct moment own;
};

// libc's own, behind the functions that this library replaces.
enum original {
    SIGACTION, SIGNAL, SYSV_SIGNAL, PTHREAD_CREATE, EXIT, EXECVE, EXECV, EXECVP,  // in the order of `replacements`
    KEY_CREATE, SET_SPECIFIC, KILL, ABORT
};
#define ORIGINAL(index, name) ((__typeof__(name)*)original(index))

typedef void handler(int number, siginfo_t* info, void* context);
// A handler that the job has asked for, or SIG_DFL.
struct wish {
    handler* function;
    int flags;
};

// actions.c
void catch_signals(void);
void reset_to_default(int number);

// delivery.c
delivery deliver;
bool is_readable(uintptr_t address);

// handled_faults.c
extern struct moment handled[HANDLED_KEPT];
void describe(struct moment* moment, const siginfo_t* info, const ucontext_t* context);
void run_handler(const struct wish* wish, int number, siginfo_t* info, ucontext_t* context);
void before_leaving(enum occasion occasion);

// handover.c
void address_segdbg(const char* setting);
void start_segdbg_later(char** arguments, char** environment);
void hand_over(enum occasion occasion, const siginfo_t* info, const ucontext_t* context);
void wait_if_dying(void);
void note_exit(void);

// freezing.c
void freeze_other_threads(int number);
void give_line_to_frozen_threads(int line);
void await_frozen_threads(void);
_Noreturn void wait_to_be_frozen(void);

// originals.c
extern size_t abort_size;
void* original(enum original which);
void redirect_loaded_libraries(void);

// signal_stacks.c
void give_signal_stack(void);

static inline uint32_t own_tid(void) { return (uint32_t)syscall(SYS_gettid); }
static inline uint32_t own_pid(void) { return (uint32_t)syscall(SYS_getpid); }
