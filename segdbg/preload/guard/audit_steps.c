// Follows a call of an extension step by step, where the CPU allows, to see what it does with which object.
// Only the extension's own instructions are stepped. What it calls runs freely, and faults on the way back.
#include "audit.h"

#include <errno.h>

#ifdef CAN_STEP

// Under a tracer each step takes a tenth of a millisecond.
enum { MOST_STEPS_IN_A_TICK = 2000, MOST_STEPS = 20000, NEAR_ON_THE_STACK = 1 << 20 };

static uint32_t steps_left = MOST_STEPS, steps_left_in_tick;
static const struct segment* stepped;
static struct caller last_place;
static bool has_hidden_source;  // the instruction at that place
// An instruction that changes a count has the object's address in a register.
static struct held {
    const struct object* object;
    int32_t count;
} in_registers[REGISTER_COUNT];

// An owner that no audit finds gives itself away when it uses its pointer: it decodes that, or loads it from out of sight.
static bool is_next_source_hidden(const ucontext_t* context) {
    uintptr_t source = source_of_next_word(context);
    if (!source || source == WORKED_OUT) return source == WORKED_OUT;
    const struct block* block = block_at((const char*)source);
    if (block) return !is_counted(block, (const char*)source);
    bool is_on_native_stack = source - (SP(context) - RED_ZONE) < NEAR_ON_THE_STACK;
    return !(is_on_native_stack || is_in_interpreter(source) || is_extensions_data(source) || is_in_innermost_frame(source));
}

// `place` is that of the instruction which has filled them. Those that a function only restores tell nothing.
static void look_at_registers(const ucontext_t* context, struct caller place, uint32_t telling) {
    for (size_t index = 0; index < REGISTER_COUNT; index++) {
        const struct object* object = (const struct object*)REGISTERS(context)[index];
        bool is_object = may_be_object(object), is_new = object != in_registers[index].object;
        in_registers[index] = is_object ? (struct held){object, object->count} : (struct held){0};
        if (is_object) first_count_of(object, telling == RESULT_REGISTER);
        if (is_object && is_new && telling >> index & 1) note_deed(TOUCH, object, place);
        if (is_object && is_new && has_hidden_source) note_deed(UNHIDE, object, place);
    }
    last_place = place_of(context);
    has_hidden_source = holds(stepped, PC(context)) && is_next_source_hidden(context);
}

// The place is that of the call.
static void look_at_result(const ucontext_t* context) {
    for (size_t index = 0; index < REGISTER_COUNT; index++) in_registers[index].object = NULL;
    look_at_registers(context, (struct caller){PC(context), SP(context), FP(context)}, RESULT_REGISTER);
}

// To give back a reference that it has just taken is no release.
static void look_for_release(const ucontext_t* context) {
    for (const struct held* each = in_registers; each < in_registers + REGISTER_COUNT; each++) {
        if (!each->object) continue;
        bool is_asked_for = PC(context) == (uintptr_t)python.Py_DecRef && FIRST_ARGUMENT(context) == (uintptr_t)each->object;
        int32_t count = each->object->count - is_asked_for;
        if (count == each->count - 1 && count < first_count_of(each->object, false)) {
            return note_deed(RELEASE, each->object, last_place);
        }
    }
}

static bool may_step(const ucontext_t* context) {
    if (!steps_left_in_tick) {
        note_deed(CUT, NULL, place_of(context));
        return false;
    }
    steps_left_in_tick--;
    steps_left -= steps_left > 0;
    return true;
}

static void on_step(int number, siginfo_t* info, void* raw_context) {
    ucontext_t* context = raw_context;
    int error = errno;
    (void)number, (void)info;
    struct caller place = last_place;
    bool has_left = !holds(stepped, PC(context));
    bool has_returned = SP(context) == place.stack_pointer + sizeof(void*) && word(place.stack_pointer) == PC(context);
    look_for_release(context);
    if (has_returned && !has_left) {
        look_at_result(context);
    } else {
        look_at_registers(context, place, ARGUMENT_REGISTERS | RESULT_REGISTER);
    }
    // The first function may be a binding tool's, which only passes the call on.
    if (!has_left && starts_a_function(PC(context))) note_deed(INNER_CALL, NULL, place_of(context));
    if (has_left) {
        end_entry(context, place);
        set_executable(stepped, false);
    }
    set_stepping(context, !has_left && may_step(context));
    errno = error;
}

void step_through(const struct segment* segment, ucontext_t* context, bool is_call) {
    if (is_call || !is_in_an_entry()) begin_entry(context, is_call);
    if (!may_step(context)) return;
    __sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    stepped = segment;
    has_hidden_source = false;
    if (is_call) {
        for (size_t index = 0; index < REGISTER_COUNT; index++) in_registers[index].object = NULL;
        look_at_registers(context, place_of(context), FIRST_TWO_ARGUMENTS);
    } else {
        look_at_result(context);
    }
    set_stepping(context, true);
}

// Before each instruction of Python. `wanted` is not 0 for one whose steps ran out in the last run.
void allow_steps(uint32_t wanted) {
    steps_left_in_tick = wanted ? wanted : steps_left ? MOST_STEPS_IN_A_TICK : 0;
    forget_entries_below((uintptr_t)__builtin_frame_address(0));
}

#else

void step_through(const struct segment* segment, ucontext_t* context, bool is_call) {
    (void)segment;
    if (is_call) note_deed(CALL, NULL, place_of(context));
    note_deed(CUT, NULL, place_of(context));
}

void allow_steps(uint32_t wanted) { (void)wanted; }

#endif
