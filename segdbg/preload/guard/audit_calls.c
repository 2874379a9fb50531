// Which extension an instruction of Python calls, be it by a function, an attribute or an operator.
// The extensions' code is made not executable, so each way into it is a fault.
#include "audit.h"

#include <sys/mman.h>

enum { MOST_SEGMENTS = 4096 };

struct segments {
    struct segment each[MOST_SEGMENTS];
    size_t count;
};

static struct segments code, data;
static struct segment interpreter;
static uint32_t watching_tid;

// An extension is any library that uses Python's API, whether Python imports it or not.
static int note_library(struct dl_phdr_info* library, size_t size, void* unused) {
    (void)size, (void)unused;
    bool is_interpreter = definition_in(library, "PyEval_SetTrace") != NULL;
    if (!is_interpreter && !imports_any(library, "Py") && !imports_any(library, "_Py")) return 0;
    for (const ElfW(Phdr)* each = library->dlpi_phdr; each < library->dlpi_phdr + library->dlpi_phnum; each++) {
        struct segment segment = {library->dlpi_addr + each->p_vaddr, library->dlpi_addr + each->p_vaddr + each->p_memsz};
        struct segments* kind = each->p_flags & PF_W ? &data : each->p_flags & PF_X ? &code : NULL;
        if (each->p_type != PT_LOAD) continue;
        if (is_interpreter) {
            interpreter = (struct segment){interpreter.start ? interpreter.start : segment.start, segment.end};
        } else if (kind && kind->count < MOST_SEGMENTS) {
            kind->each[kind->count++] = segment;
        }
    }
    return 0;
}

static int has_changed(struct dl_phdr_info* library, size_t size, void* changes) {
    (void)size;
    bool is_same = *(uint64_t*)changes == library->dlpi_adds + library->dlpi_subs;
    *(uint64_t*)changes = library->dlpi_adds + library->dlpi_subs;
    return is_same ? -1 : 1;
}

void find_extensions(void) {
    static uint64_t changes;
    if (dl_iterate_phdr(has_changed, &changes) < 0) return;
    code.count = data.count = 0;
    dl_iterate_phdr(note_library, NULL);
}

bool is_in_interpreter(uintptr_t address) { return holds(&interpreter, address); }

static const struct segment* segment_at(const struct segments* segments, uintptr_t address) {
    for (const struct segment* each = segments->each; each < segments->each + segments->count; each++) {
        if (holds(each, address)) return each;
    }
    return NULL;
}

bool is_extensions_data(uintptr_t address) { return segment_at(&data, address) != NULL; }

void visit_extensions_data(void (*visit)(const uintptr_t* start, const uintptr_t* end)) {
    for (const struct segment* each = data.each; each < data.each + data.count; each++) {
        visit((const uintptr_t*)((each->start + 7) & ~(uintptr_t)7), (const uintptr_t*)(each->end & ~(uintptr_t)7));
    }
}

void set_executable(const struct segment* segment, bool is_executable) {
    uintptr_t start = segment->start & ~(page_size - 1);
    mprotect((void*)start, segment->end - start, PROT_READ | (is_executable ? PROT_EXEC : 0));
}

// The place is given as a return address, so it is just past the start of the instruction.
struct caller place_of(const ucontext_t* context) { return (struct caller){PC(context) + 1, SP(context), FP(context)}; }

void note_deed(enum deed_kind kind, const struct object* object, struct caller place) {
    struct stack stack;
    if (ledger.deed_count == MOST_DEEDS || !enter(&stack, &place, MOST_NATIVE_FRAMES)) return;
    ledger.deeds[ledger.deed_count++] =
        (struct deed){object, kind, ledger.audit_count - 1, python_depth(), event_of(&stack), entry_number()};
    leave();
}

bool starts_a_function(uintptr_t address) {
    uintptr_t function;
    if (!begin_search()) return false;
    bool is_found = unwind_entry_for(address, &function);
    end_search();
    return is_found && function == address;
}

void watch_calls(bool is_on) {
#ifdef UNKNOWN_CPU
    is_on = false;
#endif
    for (size_t index = 0; (is_on || watching_tid) && index < code.count; index++) {
        set_executable(&code.each[index], !is_on);
    }
    watching_tid = is_on ? own_tid() : 0;
}

// False if the fault is none of its own making.
bool follow_call(const char* address, ucontext_t* context) {
    enum { LONGEST_INSTRUCTION = 15 };
    const struct segment* segment = segment_at(&code, (uintptr_t)address);
    if (!segment || (uintptr_t)address - PC(context) > LONGEST_INSTRUCTION) return false;
    set_executable(segment, true);
    if (own_tid() != watching_tid) return true;
    // Its code also runs again when a function that it has called returns.
    step_through(segment, context, starts_a_function(PC(context)));
    return true;
}
