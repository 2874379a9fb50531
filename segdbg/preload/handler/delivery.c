// Does with a signal what the kernel would have done: runs the job's handler, or ends the process.
#include "handler.h"

#define OWN_FRAMES 512
#define FRAME_ALIGNMENT 64
#define SMALLEST_PAGE 4096
// raise() and its helpers keep no more than this many words between abort's return address and the signal.
#define WORDS_IN_RAISE 64

// The kernel reads the mask before it finds that the request is invalid.
bool is_readable(uintptr_t address) {
    return address >= SMALLEST_PAGE && syscall(SYS_rt_sigprocmask, -1, address & ~7UL, NULL, KERNEL_MASK_SIZE) &&
           errno != EFAULT;
}

static void block_everything(void) {
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~0ULL}, NULL, KERNEL_MASK_SIZE);
}

// It arrives as this handler returns, with the same details and at the same instruction.
static void send_again(int number, siginfo_t* info, ucontext_t* context) {
    *(uint64_t*)&context->uc_sigmask &= ~(1ULL << (number - 1));
    if (syscall(SYS_rt_tgsigqueueinfo, own_pid(), own_tid(), number, info) != 0) {
        syscall(SYS_tgkill, own_pid(), own_tid(), number);
    }
}

static void die(int number, siginfo_t* info, ucontext_t* context) {
    block_everything();
    hand_over(FATAL, info, context);
    // Not through libc, where the guard may stand. All zeros are the default action.
    syscall(SYS_rt_sigaction, number, (uint64_t[4]){0}, NULL, KERNEL_MASK_SIZE);
    send_again(number, info, context);
}

// After a handler has returned, abort() resets the action inside libc, and this library would see no more.
static bool is_in_abort(int number, const siginfo_t* info, const ucontext_t* context) {
    if (number != SIGABRT || info->si_code != SI_TKILL || (uint32_t)info->si_pid != own_pid()) return false;
    const uintptr_t *stack = (void*)SP(context), start = (uintptr_t)original(ABORT);
    for (int at = 0; at < WORDS_IN_RAISE && is_readable((uintptr_t)&stack[at]); at++) {
        uintptr_t address = plain_return_address(stack[at]);
        if (address > start && address - start < abort_size) return true;
    }
    return false;
}

static bool is_on(const stack_t* stack, uintptr_t address) {
    return address - (uintptr_t)stack->ss_sp < stack->ss_size;
}

// The kernel's frame ends at the top of the signal stack.
static size_t frame_size(const ucontext_t* context) {
    return (uintptr_t)context->uc_stack.ss_sp + context->uc_stack.ss_size - frame_of(context);
}

static bool has_room_for_frame(const ucontext_t* context) {
    size_t needed = frame_size(context) + RED_ZONE + OWN_FRAMES;
    for (size_t depth = RED_ZONE; depth < needed; depth += SMALLEST_PAGE) {
        if (!is_readable(SP(context) - depth)) return false;
    }
    return is_readable(SP(context) - needed);
}

// A handler that asked for no signal stack may depend on that, as the JVM's does. So the frame is copied to where the
// kernel would have put it, and the delivery starts again from there.
static _Noreturn void move_to_own_stack(const struct wish* wish, int number, siginfo_t* info, ucontext_t* context) {
    const uintptr_t* frame = (void*)frame_of(context);
    size_t size = frame_size(context);
    uintptr_t shift = (SP(context) - RED_ZONE - size - (uintptr_t)frame) & -(uintptr_t)FRAME_ALIGNMENT;
    volatile uintptr_t* copy = (void*)((uintptr_t)frame + shift);
    for (size_t at = 0; at < size / sizeof *frame; at++) copy[at] = frame[at];
    info = (void*)((uintptr_t)info + shift);
    enter_moved_frame(deliver, wish, number, info, (void*)((uintptr_t)context + shift), shift);
}

void deliver(const struct wish* wish, int number, siginfo_t* info, ucontext_t* context) {
    int error = errno;
    const stack_t* signal_stack = &context->uc_stack;
    bool was_switched = is_on(signal_stack, (uintptr_t)context) && !is_on(signal_stack, SP(context));
    if (!wish->function) {
        // A container's first process ignores what is sent to it.
        if (info->si_code > 0 || own_pid() != 1 || is_in_abort(number, info, context)) die(number, info, context);
    } else if (was_switched && !(wish->flags & SA_ONSTACK)) {
        bool has_room = has_room_for_frame(context);
        errno = error;
        if (has_room) move_to_own_stack(wish, number, info, context);
        die(number, info, context);
    } else {
        if (wish->flags & SA_RESETHAND) reset_to_default(number);
        errno = error;
        run_handler(wish, number, info, context);
        error = errno;
        if (is_in_abort(number, info, context)) die(number, info, context);
    }
    errno = error;
}
