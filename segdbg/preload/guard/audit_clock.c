// When audits are made. Each instruction of Python is a tick.
//
// $SEGDBG_GUARD_AUDIT has the birth of the object to follow, or 0, and then windows, each as
// " SITE,VISIT,DELAY,TICKS,STEP,EFFORT". One opens DELAY ticks after that visit to that instruction, and lasts for TICKS,
// of which every STEP-th has an audit. With a step of 1 the calls of extensions are followed too, for EFFORT machine
// instructions a tick if that is not 0. Outside the windows, audits take a share of the time.
#include "audit.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TRACE_CALL = 0, TRACE_OPCODE = 7, SITE_BITS = 22, MOST_WINDOWS = 8, TICKS_BETWEEN_LOOKS = 16 };
// How many times as long as an audit the job runs before the next one. A long job is audited less and less often.
enum { PAUSE = 1, PAUSE_BESIDE_WINDOWS = 8, AUDITS_TO_DOUBLE_IT = 20, MOST_SWITCHES_AUDITED = 100 };

struct ledger ledger;
static struct window {
    uint64_t site, visit, delay, ticks, step, effort, opens;
} windows[MOST_WINDOWS];
static size_t window_count;
static uint32_t visits[1 << SITE_BITS];
static uint64_t next_audit, switches;
static uint32_t last_tid;
static bool is_auditing, was_close;

struct python python;
// The arguments of the audit event in experiments/references/auditor.py.
static void *frame_settings[3][2], *keep_the_gil;
static struct object* none;

static uint64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

// Addresses and paths differ between runs, so an instruction goes by its function's name and first line.
static uint32_t site_of(uintptr_t frame, bool is_new_frame) {
    static uintptr_t last_code;
    static uint64_t hash;
    uintptr_t code = code_of(frame);
    if (code != last_code || is_new_frame) {
        struct text name = text_of(word(code + at.code_name));
        hash = (uint64_t)integer(code + at.code_first_line) << 32 ^ word(word(code + at.code_line_table) + at.object_size);
        for (uint32_t index = 0; index < name.size; index++) hash = hash * 33 + ((const uint8_t*)name.start)[index];
        hash = hash * 0x9E3779B97F4A7C15 >> 32;
        last_code = code;
    }
    return (uint32_t)(hash + (uint64_t)position_in(frame, code) / 2) % COUNT(visits);
}

static void prepare_python(bool is_close) {
    // None may be about to run out, and must not do so in here.
    int32_t loan = at.minor <= 11 ? 1 << 20 : 0;
    none->count += loan;
    // Another thread's instructions would blur what each of this one's has done.
    if (is_close != was_close) python.Py_DecRef(python.PyObject_CallFunction(keep_the_gil, "i", was_close = is_close));
    python.PyErr_Clear();
    learn_stack_depths();
    python.PyType_ClearCache();  // it owns names, and None for each empty entry
    none->count -= loan;
}

static bool are_windows_over(void) {
    for (const struct window* each = windows; each < windows + window_count; each++) {
        if (!each->opens || ledger.ticks < each->opens + each->ticks) return false;
    }
    return true;
}

static bool can_audit(void) { return !is_auditing && ledger.audit_count < MOST_AUDITS && ledger.change_count < MOST_CHANGES; }

static void audit(uint32_t site, bool is_in_window, bool is_close) {
    if (!can_audit() || !own_thread()) return;
    is_auditing = true;
    prepare_python(is_close);
    find_extensions();
    if (enter(NULL, NULL, 0)) {
        uint64_t started = now(CLOCK_THREAD_CPUTIME_ID);
        const char* victim = (const char*)count_references();
        uint64_t cost = now(CLOCK_THREAD_CPUTIME_ID) - started;
        ledger.audits[ledger.audit_count++] = (struct audit){
            ledger.ticks, cost, site, visits[site], own_tid(), python_depth(), is_in_window, is_close};
        uint64_t pause = cost * (window_count ? PAUSE_BESIDE_WINDOWS : PAUSE);
        next_audit = now(CLOCK_MONOTONIC) + pause + pause * ledger.audit_count / AUDITS_TO_DOUBLE_IT;
        // The crash may be far off, or never come: the audits' own imports hold None too.
        if (victim && are_windows_over()) note_misuse(LOST_REFERENCES, victim, block_at(victim));
        leave();
    }
    watch_calls(is_close);
    is_auditing = false;
}

static int trace(void* unused, void* frame_object, int event, void* argument) {
    (void)unused, (void)argument;
    if (event != TRACE_CALL && event != TRACE_OPCODE) return 0;
    uintptr_t frame = at.minor <= 10 ? (uintptr_t)frame_object : *(uintptr_t*)((char*)frame_object + at.frame_object_frame);
    uint32_t site = site_of(frame, event == TRACE_CALL);
    if (event == TRACE_CALL) {
        for (size_t index = 0; index < COUNT(frame_settings); index++) {
            python.PyObject_SetAttr(frame_object, frame_settings[index][0], frame_settings[index][1]);
        }
        return 0;
    }
    uint64_t tick = ++ledger.ticks, visit = ++visits[site], effort = 0;
    bool is_due = was_close, is_close = false, is_in_window = false;
    for (struct window* each = windows; each < windows + window_count; each++) {
        if (each->site == site && each->visit == visit) each->opens = tick + each->delay;
        uint64_t passed = tick - each->opens;
        if (!each->opens || passed > each->ticks) continue;
        is_in_window = true;
        is_due |= passed % each->step == 0 || passed == each->ticks;
        is_close |= each->step == 1;
        effort += passed < each->ticks ? each->effort : 0;
    }
    // Threads take their turns differently in each run, so a window needs an audit in its own thread to open from.
    if (last_tid != own_tid()) is_due |= ++switches <= MOST_SWITCHES_AUDITED;
    last_tid = own_tid();
    watch_calls(false);  // what follows runs Python, whose calls are not the job's
    is_due |= does_victim_need_audit(frame, site, can_audit());
    is_due |= tick % TICKS_BETWEEN_LOOKS == 0 && now(CLOCK_MONOTONIC) > next_audit;
    if (is_due) audit(site, is_in_window, is_close);
    if (is_close) allow_steps((uint32_t)effort);
    number_births_from(site, (uint32_t)visit);
    return 0;
}

static bool open_ledger(void* arguments) {
#define FIND(name, result, ...) if (!(python.name = dlsym(RTLD_DEFAULT, #name))) return false;
    PYTHON_FUNCTIONS(FIND)
    python.stack_depth = python.PyTuple_GetItem(arguments, 0);
    none = dlsym(RTLD_DEFAULT, "_Py_NoneStruct");
    keep_the_gil = python.PyTuple_GetItem(arguments, 1);
    for (long index = 0; index < 2 * (long)COUNT(frame_settings); index++) {
        frame_settings[index / 2][index % 2] = python.PyTuple_GetItem(arguments, 2 + index);
    }
    ledger.accounts = table(MOST_ACCOUNTS * sizeof(struct account));
    ledger.changes = table(MOST_CHANGES * sizeof(struct change));
    ledger.audits = table(MOST_AUDITS * sizeof(struct audit));
    ledger.deeds = table(MOST_DEEDS * sizeof(struct deed));
    ledger.account_count = 1 + STATIC_ACCOUNTS;
    ledger.change_count = 1;
    return none && ledger.accounts && ledger.changes && ledger.audits && ledger.deeds;
}

// Each thread that is to be audited raises this event.
static int on_event(const char* name, void* arguments, void* unused) {
    static bool is_open;
    (void)unused;
    if (strcmp(name, "segdbg.audit") != 0 || !segdbg_guard.covers_python) return 0;
    if (is_open || (is_open = open_ledger(arguments))) python.PyEval_SetTrace(trace, NULL);
    return 0;
}

void prepare_audits(const char* text) {
    int (*add_hook)(int (*)(const char*, void*, void*), void*) = dlsym(RTLD_DEFAULT, "PySys_AddAuditHook");
    if (!add_hook || !at.minor || is_free_threaded()) return (void)dlerror();
    char* next;
    follow((uint32_t)strtoul(text, &next, 10));
    for (; *next && window_count < MOST_WINDOWS; window_count++) {
        struct window* window = &windows[window_count];
        uint64_t* fields[] = {&window->site, &window->visit, &window->delay, &window->ticks, &window->step, &window->effort};
        for (size_t index = 0; index < COUNT(fields) && *next; index++) *fields[index] = strtoull(next + 1, &next, 10);
        if (!window->step) return;
    }
    most_paged_blocks = 0;  // poison is enough to stop the use of a freed object, and far quicker
    segdbg_guard.ledger = &ledger;
    add_hook(on_event, NULL);
}
