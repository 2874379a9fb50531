// Audits of reference counts, for `investigate`. An audit compares every object's count with the references to it that
// can be found, and notes what has changed. segdbg reads the notes on one object after the crash, in
// capture/guard/ledger.py, which must agree with the structs here.
#pragma once
#include "python.h"

// An object's `owners` are the references that Python knows of. Its `pointers` are in memory that only an extension
// understands, or on the stack of a frame that is in a call. Those may own it or not.
struct account {
    struct object* object;
    uint32_t first_audit, latest_change;
    int32_t unpaid, pointers;  // as of that change. `unpaid` is the owners less the count
    int32_t owners_found, pointers_found;
    const struct block* last_holder;
    bool is_running, is_freed;
    uint32_t next_unused;
};

struct change {
    uint32_t previous, audit;
    int32_t count, owners, pointers;
};

// It was made just before an instruction, which `site` and `visit` name in a way that holds for another run too.
struct audit {
    uint64_t tick, nanoseconds;
    uint32_t site, visit, tid, depth, is_in_window, sees_calls;
};

// What an extension did after an audit. analysis/suspects.py says what each kind means.
enum deed_kind { CALL, INNER_CALL, TOUCH, RELEASE, KEEP, OWE, PAY, CUT, UNHIDE };
struct deed {
    const struct object* object;
    uint32_t kind, audit, depth;
    struct event event;
    uint32_t entry;  // the number of the call into an extension that it is part of
};

enum { MOST_ACCOUNTS = 1 << 25, STATIC_ACCOUNTS = 1 << 15, MOST_CHANGES = 1 << 24 };
enum { MOST_AUDITS = 1 << 16, MOST_DEEDS = 1 << 18 };

// The first account and the first change stand for none. Objects outside the guard's blocks have the next accounts.
struct ledger {
    struct account* accounts;
    struct change* changes;
    struct audit* audits;
    struct deed* deeds;
    uint32_t account_count, change_count, audit_count, deed_count;
    uint64_t ticks;
    const struct object* followed;  // by audit_victim.c, with no audit missed from its birth until that tick
    uint64_t followed_until;
};
extern struct ledger ledger;

#define PYTHON_FUNCTIONS(EACH)                                         \
    EACH(PyErr_Clear, void, void)                                      \
    EACH(PyEval_SetTrace, void, int (*)(void*, void*, int, void*), void*) \
    EACH(PyInterpreterState_Main, void*, void)                         \
    EACH(PyInterpreterState_ThreadHead, void*, void*)                  \
    EACH(PyLong_AsLong, long, void*)                                   \
    EACH(PyObject_CallFunction, void*, void*, const char*, ...)        \
    EACH(PyObject_SetAttr, int, void*, void*, void*)                   \
    EACH(PyThreadState_Next, void*, void*)                             \
    EACH(PyTuple_GetItem, void*, void*, long)                          \
    EACH(PyType_ClearCache, unsigned, void)                            \
    EACH(Py_DecRef, void, void*)
#define DECLARE(name, result, ...) result (*name)(__VA_ARGS__);
extern struct python {
    PYTHON_FUNCTIONS(DECLARE)
    void* stack_depth;  // of experiments/references/auditor.py
} python;

// audit_counts.c
struct account* known_account(const void* address);
const struct object* count_references(void);
bool is_counted(const struct block* block, const char* address);
// audit_frames.c
void learn_stack_depths(void);
void visit_frames(void (*visit)(uintptr_t frame, const uintptr_t* start, const uintptr_t* end, bool are_owners));
uint32_t python_depth(void);
bool is_on_stack(uintptr_t frame, const struct object* object);
bool is_in_innermost_frame(uintptr_t address);
// audit_victim.c
void follow(uint32_t birth);
void number_births_from(uint32_t site, uint32_t visit);
bool does_victim_need_audit(uintptr_t frame, uint32_t site, bool can_audit);
// audit_calls.c
struct segment {
    uintptr_t start, end;
};
static inline bool holds(const struct segment* segment, uintptr_t address) {
    return address - segment->start < segment->end - segment->start;
}
void set_executable(const struct segment* segment, bool is_executable);
struct caller place_of(const ucontext_t* context);
void note_deed(enum deed_kind kind, const struct object* object, struct caller place);
bool starts_a_function(uintptr_t address);
void find_extensions(void);
bool is_in_interpreter(uintptr_t address);
bool is_extensions_data(uintptr_t address);
void visit_extensions_data(void (*visit)(const uintptr_t* start, const uintptr_t* end));
// audit_steps.c
void step_through(const struct segment* segment, ucontext_t* context, bool is_call);
void allow_steps(uint32_t wanted);
// audit_entries.c
uint32_t entry_number(void);
bool is_in_an_entry(void);
bool may_be_object(const struct object* object);
int32_t first_count_of(const struct object* object, bool is_result);
void begin_entry(const ucontext_t* context, bool is_call);
void end_entry(const ucontext_t* context, struct caller place);
void forget_entries_below(uintptr_t stack_pointer);
