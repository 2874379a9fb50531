// The calls into extensions that are under way, and whether each pays for the references that it is seen to hand on.
// One instruction of Python may make many of them, one after the other or one within another.
#include "audit.h"

#ifdef CAN_STEP

enum { MOST_ENTRIES = 32, MOST_FIELDS = 32, MOST_SEEN = 1 << 10 };
static const uintptr_t UNKNOWN = UINTPTR_MAX;

struct seen {
    const struct object* object;
    int32_t first_count, debts_of_callees;
    bool was_a_result;  // of a function that may have raised the count already
};

static struct entry {
    uint32_t number;
    uintptr_t stack_pointer;
    bool is_from_interpreter;
    const struct object *self, *fields[MOST_FIELDS];
    struct seen seen[MOST_SEEN];
} entries[1 + MOST_ENTRIES], *top = entries;  // the first stands for none

uint32_t entry_number(void) { return top->number; }

bool is_in_an_entry(void) { return top > entries; }

// An object that is newer than the audit has no account yet.
bool may_be_object(const struct object* object) {
    const struct block* block = block_at((const char*)object);
    if (!block) return known_account(object) != NULL;
    size_t offset = (size_t)((const char*)object - block->address);
    return block->state == LIVE && block->is_for_objects && offset % 16 == 0 && offset < block->size;
}

int32_t first_count_of(const struct object* object, bool is_result) {
    struct seen* seen = &top->seen[(uintptr_t)object / 16 % MOST_SEEN];
    if (seen->object != object) *seen = (struct seen){object, object->count, 0, is_result};
    return seen->first_count;
}

static void read_fields(const struct object* self, const struct object** fields) {
    const struct block* block = self && may_be_object(self) ? block_at((const char*)self) : NULL;
    const struct object* const* field = (const struct object* const*)self + 2;
    for (size_t index = 0; index < MOST_FIELDS; index++, field++) {
        bool is_object = block && (const char*)(field + 1) <= block->address + block->size && may_be_object(*field);
        fields[index] = is_object ? *field : NULL;
        if (is_object) first_count_of(*field, false);
    }
}

// Without `is_call` it began before the audits came close, and has now come back from a callback.
void begin_entry(const ucontext_t* context, bool is_call) {
    static uint32_t begun;
    while (is_in_an_entry() && top->stack_pointer <= SP(context)) top--;
    top += top < entries + MOST_ENTRIES;
    begun++;
    *top = (struct entry){.number = begun, .stack_pointer = is_call ? SP(context) : UNKNOWN};
    if (is_call) {
        top->is_from_interpreter = is_in_interpreter(word(SP(context)));
        top->self = (const struct object*)FIRST_ARGUMENT(context);
        read_fields(top->self, top->fields);
    }
    note_deed(CALL, NULL, place_of(context));
}

// Its debt is the references that it has returned or stored in `self`, less the rise of the count.
static int32_t settle(const struct seen* seen, bool is_returned, const struct object** fields, struct caller place) {
    const struct object* object = seen->object;
    int32_t stored = 0, rise = (may_be_object(object) ? object->count : 0) - seen->first_count;
    for (size_t index = 0; index < MOST_FIELDS; index++) stored += (fields[index] == object) - (top->fields[index] == object);
    int32_t debt = is_returned + stored - rise, own_debt = debt - seen->debts_of_callees;
    // A destructor is handed an object with no references.
    if (!seen->first_count || (own_debt <= 0 && (rise || seen->debts_of_callees))) {
        note_deed(PAY, object, place);
    } else if (own_debt > 0 && !seen->was_a_result) {
        if (stored > 0) note_deed(KEEP, object, place);
        // A function that C calls directly may have every right to steal or to lend.
        if (top->is_from_interpreter) note_deed(OWE, object, place);
    }
    return top->is_from_interpreter && !seen->was_a_result && debt > 0 ? debt : 0;
}

// The extension's code has been left. That ends the entry if it was by a return, or by a jump in place of a last call.
void end_entry(const ucontext_t* context, struct caller place) {
    if (!is_in_an_entry() || SP(context) < top->stack_pointer) return;
    const struct object* fields[MOST_FIELDS];
    uintptr_t result = SP(context) > top->stack_pointer ? RESULT(context) : 0;
    read_fields(top->self && may_be_object(top->self) && top->self->count ? top->self : NULL, fields);
    for (const struct seen* each = top->seen; each < top->seen + MOST_SEEN; each++) {
        int32_t debt = each->object ? settle(each, (uintptr_t)each->object == result, fields, place) : 0;
        struct seen* callers = &top[-1].seen[each - top->seen];
        if (debt && callers->object == each->object) callers->debts_of_callees += debt;
    }
    top--;
}

// The end of an entry is missed once the steps have run out.
void forget_entries_below(uintptr_t stack_pointer) {
    while (is_in_an_entry() && (top->stack_pointer < stack_pointer || top->stack_pointer == UNKNOWN)) top--;
}

#else

uint32_t entry_number(void) { return ledger.deed_count; }

#endif
