// Which extension an instruction of Python calls, be it by a function, an attribute or an operator.
//
// The extensions' code is made not executable, so each way into it is a fault. Where the CPU allows, the extension is
// then followed step by step, to see where it lowers a count.
#include "audit.h"

#include <errno.h>
#include <sys/mman.h>

enum { MOST_SEGMENTS = 4096, MOST_STEPS_IN_A_TICK = 1500, MOST_STEPS = 20000 };

struct segment {
    uintptr_t start, end;
};
struct segments {
    struct segment each[MOST_SEGMENTS];
    size_t count;
};

static struct segments code, data;
static struct segment interpreter;
static uint32_t watching_tid;

static bool holds(const struct segment* segment, uintptr_t address) {
    return address - segment->start < segment->end - segment->start;
}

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

void visit_extensions_data(void (*visit)(const uintptr_t* start, const uintptr_t* end)) {
    for (const struct segment* each = data.each; each < data.each + data.count; each++) {
        visit((const uintptr_t*)((each->start + 7) & ~(uintptr_t)7), (const uintptr_t*)(each->end & ~(uintptr_t)7));
    }
}

static void set_executable(const struct segment* segment, bool is_executable) {
    uintptr_t start = segment->start & ~(page_size - 1);
    mprotect((void*)start, segment->end - start, PROT_READ | (is_executable ? PROT_EXEC : 0));
}

// `place` has a return address, so it is just past the start of the instruction.
static void note_deed(const struct object* object, struct caller place) {
    struct stack stack;
    if (ledger.deed_count == MOST_DEEDS || !enter(&stack, &place, MOST_NATIVE_FRAMES)) return;
    ledger.deeds[ledger.deed_count++] = (struct deed){object, ledger.audit_count - 1, python_depth(), event_of(&stack)};
    leave();
}

static struct caller place_of(const ucontext_t* context) {
    return (struct caller){PC(context) + 1, SP(context), FP(context)};
}

// An extension's code also runs again when a function that it has called returns.
static void note_call(const ucontext_t* context) {
    uintptr_t function;
    if (unwind_entry_for(PC(context), &function) && function == PC(context)) note_deed(NULL, place_of(context));
}

#ifdef CAN_STEP

static uint32_t steps, last_step_of_tick;
static const struct segment* stepped;
static struct caller last_place;
// An instruction that changes a count has the object's address in a register.
static struct seen {
    const struct object* object;
    int32_t count;
} in_registers[REGISTER_COUNT];

static void look_at_registers(const ucontext_t* context) {
    last_place = place_of(context);
    for (size_t index = 0; index < REGISTER_COUNT; index++) {
        const struct object* object = (const struct object*)REGISTERS(context)[index];
        const struct block* block = block_at((const char*)object);
        // An object that is newer than the audit has no account yet.
        bool is_object = block ? block->state == LIVE && block->is_for_objects && (uintptr_t)object % 16 == 0 &&
                                     (size_t)((const char*)object - block->address) < block->size
                               : known_account(object) != NULL;
        in_registers[index] = (struct seen){is_object ? object : NULL, is_object ? object->count : 0};
    }
}

static void on_step(int number, siginfo_t* info, void* context) {
    int error = errno;
    (void)number, (void)info;
    for (const struct seen* each = in_registers; each < in_registers + REGISTER_COUNT; each++) {
        bool is_released = each->object && PC((ucontext_t*)context) == (uintptr_t)python.Py_DecRef &&
                           FIRST_ARGUMENT((ucontext_t*)context) == (uintptr_t)each->object;
        if (is_released || (each->object && each->object->count == each->count - 1)) {
            note_deed(each->object, last_place);
            break;
        }
    }
    bool has_left = !holds(stepped, PC((ucontext_t*)context)), goes_on = ++steps < last_step_of_tick;
    if (!has_left) note_call(context);  // the first function may be a binding tool's, which only passes the call on
    if (has_left && goes_on) set_executable(stepped, false);
    set_stepping(context, goes_on && !has_left);
    look_at_registers(context);
    errno = error;
}

static void step_through(const struct segment* segment, ucontext_t* context) {
    if (steps >= last_step_of_tick) return;
    __sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    stepped = segment;
    look_at_registers(context);
    set_stepping(context, true);
}

static void allow_steps(void) { last_step_of_tick = steps < MOST_STEPS ? steps + MOST_STEPS_IN_A_TICK : 0; }

#else
#define step_through(segment, context)
#define allow_steps()
#endif

void watch_calls(bool is_on) {
#ifdef UNKNOWN_CPU
    is_on = false;
#endif
    for (size_t index = 0; (is_on || watching_tid) && index < code.count; index++) set_executable(&code.each[index], !is_on);
    watching_tid = is_on ? own_tid() : 0;
    allow_steps();
}

// False if the fault is none of its own making.
bool follow_call(const char* address, ucontext_t* context) {
    const struct segment* segment = code.each;
    while (segment < code.each + code.count && !holds(segment, (uintptr_t)address)) segment++;
    // An instruction may reach over the end of a page.
    if (segment == code.each + code.count || !holds(segment, PC(context)) || (uintptr_t)address - PC(context) > 15) {
        return false;
    }
    set_executable(segment, true);
    if (own_tid() != watching_tid) return true;
    note_call(context);
    step_through(segment, context);
    return true;
}
