// See cpu.h.
#pragma once

// The registers are followed by records, which end with an empty one. The first has the floating-point registers.
struct frame_record {
    uint32_t magic, size;
    uint64_t value;
};
enum { SYNDROME_RECORD = 0x45535201, OVERFLOW_RECORD = 0x45585401 };
// In the exception syndrome register, ESR.
enum { CLASS_SHIFT = 26, CLASS_MASK = 0x3F, DATA_ABORT = 0x24, WAS_WRITE = 1 << 6, WAS_CACHE_UPKEEP = 1 << 8 };

#define PC(context) ((uintptr_t)(context)->uc_mcontext.pc)
#define SP(context) ((uintptr_t)(context)->uc_mcontext.sp)
#define FP(context) ((uintptr_t)(context)->uc_mcontext.regs[29])
#define RECORDS(context) ((uintptr_t)(context)->uc_mcontext.__reserved)
#define FLOATS(context) (RECORDS(context) + sizeof(struct frame_record))
#define TRAP_REPEATS true
#define RED_ZONE 0
enum { DWARF_FRAME_POINTER = 29, DWARF_RETURN_ADDRESS = 30, DWARF_STACK_POINTER = 31, SMALLEST_INSTRUCTION = 4 };

static inline uintptr_t plain_address(uintptr_t address) { return (uintptr_t)((intptr_t)(address << 8) >> 8); }

// This is xpaclri, which a CPU that cannot sign takes for a nop.
static inline uintptr_t plain_return_address(uintptr_t address) {
    register uintptr_t link __asm__("x30") = address;
    __asm__("hint #7" : "+r"(link));
    return link;
}

static inline struct frame_record* find_record(const ucontext_t* context, uint32_t magic) {
    uintptr_t at = RECORDS(context), end = at + sizeof context->uc_mcontext.__reserved - sizeof(struct frame_record);
    for (struct frame_record* record; at <= end && (record = (void*)at)->size; at += record->size) {
        if (record->magic == magic) return record;
    }
    return NULL;
}

// An emulator or a sandbox may give no syndrome.
static inline enum access failed_access(const ucontext_t* context) {
    const struct frame_record* syndrome = find_record(context, SYNDROME_RECORD);
    if (!syndrome) return UNKNOWN_ACCESS;
    bool was_for_data = (syndrome->value >> CLASS_SHIFT & CLASS_MASK) == DATA_ABORT;
    return was_for_data && (syndrome->value & (WAS_WRITE | WAS_CACHE_UPKEEP)) == WAS_WRITE ? WRITE_ACCESS : READ_ACCESS;
}

// sp and pc follow x30.
static inline __attribute__((always_inline)) void save_position(ucontext_t* context) {
    __asm__ volatile(
        "stp x19, x20, [%0]; stp x21, x22, [%0, 16]; stp x23, x24, [%0, 32]; stp x25, x26, [%0, 48];"
        "stp x27, x28, [%0, 64]; stp x29, x30, [%0, 80]; mov x9, sp; adr x10, .; stp x9, x10, [%0, 96]"
        :
        : "r"(&context->uc_mcontext.regs[19])
        : "x9", "x10", "memory");
}

static inline uintptr_t frame_of(const ucontext_t* context) { return (uintptr_t)context - sizeof(siginfo_t); }

// The kernel's return address was in a register, and is gone. So the function returns to a copy of the kernel's two
// instructions, by which unwinders know a signal frame. They must have no unwind table, and so are in no C function.
// With LTO several files become one, hence the .ifndef.
__asm__(
    ".ifndef segdbg_call_handler\n"
    ".pushsection .text.segdbg_call_handler, \"axG\", %progbits, segdbg_call_handler, comdat\n"
    ".balign 4\n.weak segdbg_call_handler\n.hidden segdbg_call_handler\n"
    "segdbg_call_handler: mov sp, x5; mov x29, x6; blr x4\n"
    "mov x8, #139; svc #0\n"  // rt_sigreturn
    ".popsection\n.endif");
_Noreturn void segdbg_call_handler(const struct wish* wish, int number, siginfo_t* info, ucontext_t* context,
                                   delivery* function, uintptr_t sp, uintptr_t frame_pointer);

static inline _Noreturn void enter_moved_frame(delivery* function, const struct wish* wish, int number, siginfo_t* info,
                                               ucontext_t* context, uintptr_t shift) {
    // Wide SVE registers do not fit among the records. One of those then points to the rest.
    struct frame_record* overflow = find_record(context, OVERFLOW_RECORD);
    if (overflow) overflow->value += shift;
    // The frame ends with the interrupted code's x29 and x30.
    uintptr_t end = (uintptr_t)context->uc_stack.ss_sp + context->uc_stack.ss_size + shift;
    segdbg_call_handler(wish, number, info, context, function, frame_of(context), (end - 16) & ~15UL);
}
