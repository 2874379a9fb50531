// The references that running frames hold. No collector is told of those.
#include "audit.h"

enum { MOST_FRAMES = 1 << 12, REMEMBERED_DEPTHS = 1 << 12 };

// Of this thread's frames, innermost first, for as long as it is auditing.
static long depths[MOST_FRAMES];

// The eval loop links in frames of its own, which run no code of the job's.
static uintptr_t real_frame(uintptr_t frame) {
    while (frame && at.minor >= 12 && *(char*)(frame + at.frame_state) >= FIRST_ENTRY_OWNER) {
        frame = word(frame + at.frame_previous);
    }
    return frame;
}

#define FRAMES(frame, thread) \
    uintptr_t frame = real_frame(innermost_frame(thread)); frame; frame = real_frame(word(frame + at.frame_previous))

static const uintptr_t* locals_of(uintptr_t frame) { return (const uintptr_t*)(frame + at.frame_locals); }

static const uintptr_t* stack_of(uintptr_t frame) {
    if (at.minor <= 10) return (const uintptr_t*)word(frame + at.frame_stack);
    return locals_of(frame) + integer(code_of(frame) + at.code_local_count);
}

static const uintptr_t* end_of_stack(uintptr_t frame) { return stack_of(frame) + integer(code_of(frame) + at.code_stack_size); }

// NULL while the eval loop keeps it in a register.
static const uintptr_t* saved_top(uintptr_t frame) {
    if (at.minor <= 9 || at.minor >= 14) return (const uintptr_t*)word(frame + at.frame_stack_top);
    int32_t depth = integer(frame + at.frame_stack_top);
    return depth < 0 ? NULL : (at.minor == 10 ? stack_of(frame) : locals_of(frame)) + depth;
}

uint32_t python_depth(void) {
    uint32_t depth = 0;
    for (FRAMES(frame, own_thread())) depth++;
    return depth;
}

// It may be wanted at every tick, and Python is slow to ask. The auditor keeps each code alive, so its address is a key.
static long depth_by_bytecode(uintptr_t frame) {
    static struct known_depth {
        uintptr_t code;
        long position, depth;
    } remembered[REMEMBERED_DEPTHS];
    uintptr_t code = code_of(frame);
    long position = position_in(frame, code);
    struct known_depth* known = &remembered[(code / 16 + (uintptr_t)position) % REMEMBERED_DEPTHS];
    if (known->code == code && known->position == position) return known->depth;
    void* answer = python.PyObject_CallFunction(python.stack_depth, "Ol", code, position);
    long depth = answer ? python.PyLong_AsLong(answer) : 0;
    if (answer) *known = (struct known_depth){code, position, depth};
    python.Py_DecRef(answer);
    python.PyErr_Clear();
    return depth;
}

// This runs Python, so it must come before the counting.
void learn_stack_depths(void) {
    size_t index = 0;
    for (FRAMES(frame, own_thread())) {
        depths[index] = saved_top(frame) ? 0 : depth_by_bytecode(frame);
        if (++index == MOST_FRAMES) break;
    }
}

// Past its top a stack has stale pointers. The top may be slow to work out, so that comes last.
bool is_on_stack(uintptr_t frame, const struct object* object) {
    const uintptr_t *stack = stack_of(frame), *top = saved_top(frame), *slot = stack;
    const uintptr_t* end = top ? top : end_of_stack(frame);
    while (slot < end && (*slot & ~(uintptr_t)3) != (uintptr_t)object) slot++;
    return slot < end && (top || slot < stack + depth_by_bytecode(frame));
}

bool is_in_innermost_frame(uintptr_t address) {
    uintptr_t frame = real_frame(innermost_frame(own_thread()));
    return frame && holds(&(struct segment){frame, (uintptr_t)end_of_stack(frame) + 1}, address);
}

// A frame that is in the middle of an instruction may have released what is on its stack.
void visit_frames(void (*visit)(uintptr_t frame, const uintptr_t* start, const uintptr_t* end, bool are_owners)) {
    void* thread = python.PyInterpreterState_ThreadHead(python.PyInterpreterState_Main());
    for (; thread; thread = python.PyThreadState_Next(thread)) {
        bool is_own = (uintptr_t)thread == own_thread();
        size_t index = 0;
        for (FRAMES(frame, (uintptr_t)thread)) {
            const uintptr_t *stack = stack_of(frame), *top = saved_top(frame);
            if (!top) top = stack + (is_own && index < MOST_FRAMES ? depths[index] : 0);
            visit(frame, locals_of(frame), stack, true);
            visit(frame, stack, top, is_own && index == 0);
            index++;
        }
    }
}
