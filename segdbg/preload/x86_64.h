// See cpu.h.
#pragma once

#define PC(context) ((uintptr_t)(context)->uc_mcontext.gregs[REG_RIP])
#define SP(context) ((uintptr_t)(context)->uc_mcontext.gregs[REG_RSP])
#define FP(context) ((uintptr_t)(context)->uc_mcontext.gregs[REG_RBP])
#define FLOATS(context) ((uintptr_t)(context)->uc_mcontext.fpregs)
#define TRAP_REPEATS false
#define RED_ZONE 128
enum { DWARF_FRAME_POINTER = 6, DWARF_STACK_POINTER = 7, DWARF_RETURN_ADDRESS = 16, SMALLEST_INSTRUCTION = 1 };

static inline uintptr_t plain_address(uintptr_t address) { return address; }
static inline uintptr_t plain_return_address(uintptr_t address) { return address; }

#define CAN_STEP
#define REGISTERS(context) ((const uintptr_t*)(context)->uc_mcontext.gregs)
#define FIRST_ARGUMENT(context) ((uintptr_t)(context)->uc_mcontext.gregs[REG_RDI])
#define RESULT(context) ((uintptr_t)(context)->uc_mcontext.gregs[REG_RAX])
enum { REGISTER_COUNT = REG_RSP, TRAP_FLAG = 0x100 };
// Sets of registers, a bit for each.
enum {
    RESULT_REGISTER = 1 << REG_RAX,
    FIRST_TWO_ARGUMENTS = 1 << REG_RDI | 1 << REG_RSI,
    ARGUMENT_REGISTERS = FIRST_TWO_ARGUMENTS | 1 << REG_RDX | 1 << REG_RCX | 1 << REG_R8 | 1 << REG_R9,
};

static inline void set_stepping(ucontext_t* context, bool is_on) {
    greg_t* flags = &context->uc_mcontext.gregs[REG_EFL];
    *flags = is_on ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
}

static inline enum access failed_access(const ucontext_t* context) {
    return context->uc_mcontext.gregs[REG_ERR] & 2 ? WRITE_ACCESS : READ_ACCESS;
}

static inline __attribute__((always_inline)) void save_position(ucontext_t* context) {
    greg_t* saved = context->uc_mcontext.gregs;
    __asm__ volatile(
        "mov %%rbx, %0; mov %%rbp, %1; mov %%r12, %2; mov %%r13, %3; mov %%r14, %4; mov %%r15, %5; mov %%rsp, %6;"
        "lea 0(%%rip), %%rax; mov %%rax, %7"
        : "=m"(saved[REG_RBX]), "=m"(saved[REG_RBP]), "=m"(saved[REG_R12]), "=m"(saved[REG_R13]), "=m"(saved[REG_R14]),
          "=m"(saved[REG_R15]), "=m"(saved[REG_RSP]), "=m"(saved[REG_RIP])
        :
        : "rax");
}

// It starts with the handler's return address.
static inline uintptr_t frame_of(const ucontext_t* context) { return (uintptr_t)context - sizeof(void*); }

static inline _Noreturn void enter_moved_frame(delivery* function, const struct wish* wish, int number, siginfo_t* info,
                                               ucontext_t* context, uintptr_t shift) {
    if (FLOATS(context)) context->uc_mcontext.fpregs = (void*)(FLOATS(context) + shift);
    __asm__ volatile("mov %0, %%rsp; jmp *%1"
                     :
                     : "r"(frame_of(context)), "r"(function), "D"(wish), "S"(number), "d"(info), "c"(context)
                     : "memory");
    __builtin_unreachable();
}
