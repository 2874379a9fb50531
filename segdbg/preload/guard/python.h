// What the guard knows of CPython. It is built without Python's headers, since it goes into any version.
#pragma once
#include "guard.h"

// Offsets, in the order of FIELDS in launch/guarding.py.
extern struct layout {
    long minor, runtime_finalizing, thread_frame, thread_cframe, cframe_frame, frame_previous, frame_code;
    long frame_position, frame_state, frame_copy_index, code_name, code_file, code_first_line, code_line_table;
    long code_instructions, code_first_traceable, code_copies, copies_entries, object_type, object_size, bytes_data;
    long str_length, str_state, str_kind_bit, str_compact_bit, str_ascii_bit, str_ascii_data, str_compact_data;
    long frame_locals, frame_stack, frame_stack_top, frame_object_frame, code_local_count, code_stack_size;
} at;
enum { ABSENT = -1, OWNED_BY_GENERATOR = 1, FIRST_ENTRY_OWNER = 3 };

// These two are the same in every build that has a GIL.
struct object {
    int32_t count, rest_of_count;
    struct type* type;
};
typedef int visitor(struct object* object, void* argument);
struct type {
    struct object head;
    long size;
    const char* name;
    size_t basic_size, item_size;
    void (*dealloc)(struct object*);
    void* slots[14];
    unsigned long flags;
    const char* doc;
    int (*traverse)(struct object*, visitor*, void*);
    void* more_slots[8];
    struct type* base;
    void* rest[19];
};
enum { MANAGED_WEAKREF = 1 << 3, MANAGED_DICT = 1 << 4, HEAP_TYPE = 1 << 9, HAS_GC = 1 << 14 };
#define IS_METACLASS(type) ((type)->flags >> 31 & 1)

struct text {
    uintptr_t start;
    uint32_t size, width;
};

static inline uintptr_t word(uintptr_t address) { return is_readable(address, 8) ? *(uintptr_t*)address : 0; }

static inline int32_t integer(uintptr_t address) { return is_readable(address, 4) ? *(int32_t*)address : 0; }

// From 3.14 a frame's references have flags in their low bits.
static inline uintptr_t code_of(uintptr_t frame) { return *(uintptr_t*)(frame + at.frame_code) & ~(uintptr_t)3; }

static inline struct object* object_in(const struct block* block) {
    return (struct object*)(block->address + block->object_offset);
}

// python_stack.c
uintptr_t own_thread(void);
uintptr_t innermost_frame(uintptr_t thread);
long position_in(uintptr_t frame, uintptr_t code);
struct text text_of(uintptr_t object);
// python_objects.c
bool is_type(const struct type* type);
