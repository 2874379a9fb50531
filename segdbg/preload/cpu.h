// All that the guard and the handler know of a CPU is in a file of its own, which defines:
//
//   PC, SP, FP           of a ucontext
//   failed_access        what a thread was doing, valid only for a SIGSEGV or SIGBUS that the CPU raised
//   plain_address        a pointer without its tag
//   plain_return_address a saved return address without its signature
//   FLOATS               where a ucontext's floating-point registers are
//   TRAP_REPEATS         whether a thread that returns from a trap instruction's SIGTRAP runs it again
//   RED_ZONE             how many bytes below the stack pointer a function may use
//   frame_of             where the kernel's frame for a handler starts
//   enter_moved_frame    calls a function as that frame's handler, once the frame has been copied `shift` bytes away
//   save_position        the registers that unwinding from here needs, as getcontext would give, which musl lacks
//   set_stepping         whether the thread gets a SIGTRAP after each instruction, where a program may ask for that.
//                        CAN_STEP tells so, and what else audit_steps.c uses is then defined too
//   DWARF_*              DWARF's numbers for registers, and SMALLEST_INSTRUCTION
#pragma once
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

enum access { UNKNOWN_ACCESS, READ_ACCESS, WRITE_ACCESS };
struct wish;
typedef void delivery(const struct wish* wish, int number, siginfo_t* info, ucontext_t* context);

#if defined __x86_64__
#include "x86_64.h"
#elif defined __aarch64__
#include "aarch64.h"
#else
// The guard works on any CPU, with stacks of one frame.
#define UNKNOWN_CPU
#define PC(context) ((void)(context), (uintptr_t)0)
#define SP PC
#define FP PC
#define failed_access(context) ((void)(context), UNKNOWN_ACCESS)
#define plain_return_address(address) (address)
#endif
