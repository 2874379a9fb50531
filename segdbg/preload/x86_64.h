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

// Where the next instruction takes a word from, if it is a plain load: the address, without its constant offset.
// WORKED_OUT if it is arithmetic, and 0 for any other, such as a copy of a register or the load of a global.
#define WORKED_OUT UINTPTR_MAX
static inline uintptr_t source_of_next_word(const ucontext_t* context) {
    enum { WIDE_PREFIX = 0x48, LOAD = 0x8B, LOAD_ADDRESS = 0x8D, HAS_INDEX_BYTE = 4, NO_INDEX = 4 };
    static const uint8_t numbered[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                       REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const uint8_t* code = (const uint8_t*)PC(context);
    if ((code[0] & 0xF8) != WIDE_PREFIX) return 0;
    switch (code[1]) {
        case 0x00 ... 0x3F: case 0x81: case 0x83: case 0xC1: case 0xD1: case 0xD3: case 0xF7: case 0xFF:
            return code[1] != 0x0F || code[2] == 0xBA ? WORKED_OUT : 0;  // of the two-byte opcodes, those that flip a bit
        case LOAD: case LOAD_ADDRESS: break;
        default: return 0;
    }
    bool is_register = code[2] >= 0xC0, is_global = (code[2] & 0xC7) == 5, is_indexed = (code[2] & 7) == HAS_INDEX_BYTE;
    if (is_register || is_global) return 0;
    if (code[1] == LOAD_ADDRESS) return WORKED_OUT;
    unsigned base = (code[2 + is_indexed] & 7U) | (code[0] & 1U) << 3;
    unsigned index = is_indexed ? (code[3] >> 3 & 7U) | (code[0] & 2U) << 2 : NO_INDEX;
    return REGISTERS(context)[numbered[base]] + (index == NO_INDEX ? 0 : REGISTERS(context)[numbered[index]] << (code[3] >> 6));
}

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
