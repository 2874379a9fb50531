// Follows a call of an extension step by step, where the CPU allows, to see what it does with which object.
// Only the extension's own instructions are stepped. What it calls runs freely, and faults on the way back.
#include "audit.h"

#include <errno.h>

#ifdef CAN_STEP

// Under a tracer each step takes a tenth of a millisecond.
enum { MOST_STEPS_IN_A_TICK = 2000, MOST_STEPS = 20000 };

struct seen {
    const struct object* object;
    int32_t count;
};

static uint32_t steps, last_step_of_tick;
static const struct segment* stepped;
static uintptr_t stack_at_the_call;
static struct caller last_place;
// An instruction that changes a count has the object's address in a register.
static struct seen in_registers[REGISTER_COUNT], first_seen[1 << 10];

// An object that is newer than the audit has no account yet.
static bool may_be_object(const struct object* object) {
    const struct block* block = block_at((const char*)object);
    if (!block) return known_account(object) != NULL;
    size_t offset = (size_t)((const char*)object - block->address);
    return block->state == LIVE && block->is_for_objects && offset % 16 == 0 && offset < block->size;
}

static struct seen* first_sight_of(const struct object* object) {
    struct seen* first = &first_seen[(uintptr_t)object / 16 % COUNT(first_seen)];
    if (first->object != object) *first = (struct seen){object, object->count};
    return first;
}

// `place` is that of the instruction which has filled them. Those that a function only restores tell nothing.
static void look_at_registers(const ucontext_t* context, struct caller place, uint32_t telling) {
    for (size_t index = 0; index < REGISTER_COUNT; index++) {
        const struct object* object = (const struct object*)REGISTERS(context)[index];
        bool is_object = may_be_object(object), is_new = object != in_registers[index].object;
        in_registers[index] = is_object ? (struct seen){object, object->count} : (struct seen){0};
        if (is_object) first_sight_of(object);
        if (is_object && is_new && telling >> index & 1) note_deed(TOUCH, object, place);
    }
    last_place = place_of(context);
}

// To give back a reference that it has just taken is no release.
static void look_for_release(const ucontext_t* context) {
    for (const struct seen* each = in_registers; each < in_registers + REGISTER_COUNT; each++) {
        if (!each->object) continue;
        bool is_asked_for = PC(context) == (uintptr_t)python.Py_DecRef && FIRST_ARGUMENT(context) == (uintptr_t)each->object;
        int32_t count = each->object->count - is_asked_for;
        if (count == each->count - 1 && count < first_sight_of(each->object)->count) {
            return note_deed(RELEASE, each->object, last_place);
        }
    }
}

static void on_step(int number, siginfo_t* info, void* raw_context) {
    ucontext_t* context = raw_context;
    int error = errno;
    (void)number, (void)info;
    bool has_left = !holds(stepped, PC(context)), goes_on = ++steps < last_step_of_tick;
    look_for_release(context);
    look_at_registers(context, last_place, ARGUMENT_REGISTERS | RESULT_REGISTER);
    // The first function may be a binding tool's, which only passes the call on.
    if (!has_left && starts_a_function(PC(context))) note_deed(INNER_CALL, NULL, place_of(context));
    if (has_left && SP(context) >= stack_at_the_call) stack_at_the_call = 0;
    if (has_left && goes_on) set_executable(stepped, false);
    set_stepping(context, goes_on && !has_left);
    errno = error;
}

bool is_in_a_call(void) { return stack_at_the_call != 0; }

void step_through(const struct segment* segment, ucontext_t* context, bool is_call) {
    if (is_call && !is_in_a_call()) {
        stack_at_the_call = SP(context);
        for (size_t index = 0; index < COUNT(first_seen); index++) first_seen[index].object = NULL;
    }
    if (steps >= last_step_of_tick) return;
    __sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    stepped = segment;
    for (size_t index = 0; index < REGISTER_COUNT; index++) in_registers[index].object = NULL;
    // After a return, the place is that of the call.
    struct caller place = is_call ? place_of(context) : (struct caller){PC(context), SP(context), FP(context)};
    look_at_registers(context, place, is_call ? FIRST_TWO_ARGUMENTS : RESULT_REGISTER);
    set_stepping(context, true);
}

void allow_steps(void) {
    last_step_of_tick = steps < MOST_STEPS ? steps + MOST_STEPS_IN_A_TICK : 0;
    stack_at_the_call = 0;
}

#else

bool is_in_a_call(void) { return false; }

void step_through(const struct segment* segment, ucontext_t* context, bool is_call) {
    (void)segment, (void)context, (void)is_call;
}

void allow_steps(void) {}

#endif
