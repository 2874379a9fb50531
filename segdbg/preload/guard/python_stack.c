// The Python frames of the calling thread, read by the offsets that segdbg passes in. It need not hold the GIL.
//
// A frame is one word: where its code's description is in the depot, and then its position in that code. A word of 0
// ends the frames of one run of the eval loop. Code is copied, because it may be freed long before any report.
#include "python.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct layout at;
enum { LONGEST_TEXT = 1024, LONGEST_TABLE = 1 << 22 };
enum { FEW_PYTHON_WORDS = 2 };
enum origin { INSTALLED, USERS_OWN, IMPORTLIB };

// The name, the file and the line table follow it, one after the other.
struct code {
    int32_t first_line, origin;
    uint32_t name_size, name_width, file_size, file_width, table_size, unused;
    char bytes[];
};

// A code object's address may be used again, so its fields are compared too.
struct known_code {
    uintptr_t address, name, file, table, table_size;
    int32_t first_line;
    uint32_t position;
};

static uintptr_t (*this_thread_state)(void);
static uintptr_t runtime, code_type;
static struct known_code known_codes[1 << 15];

bool is_free_threaded(void) { return dlsym(RTLD_DEFAULT, "_Py_MergeZeroLocalRefcount") != NULL; }

// `layouts` is like " 3.12:12,24,... 3.13t:...". Below -1, a number says where in _PyRuntime the offset is published.
void find_python(const char* layouts) {
    const char* (*version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    runtime = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyRuntime");
    code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type");
    if (version && runtime) {
        char key[16] = " 3.";
        size_t digits = strspn(version() + 2, "0123456789");
        strcat(strncat(key, version() + 2, digits > 2 ? 2 : digits), is_free_threaded() ? "t:" : ":");
        char* next = strstr(layouts, key);
        if (next) {
            next += strlen(key) - 1;
            for (size_t index = 0; index < sizeof at / sizeof(long) && *next; index++) {
                long* field = (long*)&at + index;
                *field = strtol(next + 1, &next, 10);
                if (*field < ABSENT) *field = (long)word(runtime - *field);
            }
            segdbg_guard.python_minor = (uint32_t)at.minor;
            // It only reads a thread-local slot, so it is safe at any time.
            this_thread_state = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
        }
    }
    dlerror();  // a symbol that was not found must not become the job's error
}

struct text text_of(uintptr_t object) {
    int32_t state = integer(object + at.str_state);
    uint32_t width = state >> at.str_kind_bit & 7;
    uintptr_t length = word(object + at.str_length);
    uintptr_t start = object + (state >> at.str_ascii_bit & 1 ? at.str_ascii_data : at.str_compact_data);
    bool is_whole = state >> at.str_compact_bit & 1 && length <= LONGEST_TEXT && is_readable(start, length * width + 1);
    return (struct text){start, is_whole ? (uint32_t)length * width : 0, width};
}

static enum origin origin_of(const char* file, size_t size) {
    if (memmem(file, size, "<frozen importlib", 17)) return IMPORTLIB;
    bool is_installed = memmem(file, size, "-packages/", 10) || memmem(file, size, "/lib/python3", 12);
    return is_installed || file[0] == '<' ? INSTALLED : USERS_OWN;
}

static uint32_t copy_code(const struct known_code* known) {
    struct text name = text_of(known->name), file = text_of(known->file);
    uintptr_t table = known->table + at.bytes_data, table_size = word(known->table + at.object_size);
    if (table_size > LONGEST_TABLE || !is_readable(table, table_size + 1)) table_size = 0;
    size_t count = (sizeof(struct code) + name.size + file.size + table_size + 8) / 8;
    uint64_t* words = depot_room(count);
    if (!words) return 0;
    words[count - 1] = 0;
    struct code* code = (struct code*)words;
    *code = (struct code){known->first_line, 0, name.size, name.width, file.size, file.width, (uint32_t)table_size, 0};
    char* file_copy = mempcpy(code->bytes, (void*)name.start, name.size);
    memcpy(mempcpy(file_copy, (void*)file.start, file.size), (void*)table, table_size);
    code->origin = origin_of(file_copy, file.size);
    return keep(words, count, (uint32_t)count | 1U << 31);  // no stack has such a shape
}

// Its position in the depot, or 0 if it is no code object.
static uint32_t describe_code(uintptr_t address) {
    if (!is_readable(address, at.code_line_table + 8)) return 0;
    const char* code = (const char*)address;
    // Python 3.11 frees a frame's code before it unlinks the frame. The code's count of references is then 0.
    if (*(uintptr_t*)(code + at.object_type) != code_type || (at.minor == 11 && !*(uintptr_t*)code)) return 0;
    uintptr_t table = *(uintptr_t*)(code + at.code_line_table);
    struct known_code seen = {address, *(uintptr_t*)(code + at.code_name),   *(uintptr_t*)(code + at.code_file), table,
                              word(table + at.object_size), *(int32_t*)(code + at.code_first_line), 0};
    struct known_code* known = &known_codes[(address / 16 ^ address >> 17) % COUNT(known_codes)];
    if (memcmp(known, &seen, offsetof(struct known_code, position)) != 0) {
        *known = seen;
        known->position = copy_code(known);
    }
    return known->position;
}

// The offset of its current instruction, in bytes.
long position_in(uintptr_t frame, uintptr_t code) {
    if (at.minor <= 10) return (long)integer(frame + at.frame_position) * (at.minor == 10 ? 2 : 1);
    // Each thread of a free-threaded build may run its own copy of the bytecode.
    long copy = at.frame_copy_index == ABSENT ? 0 : integer(frame + at.frame_copy_index);
    uintptr_t first = copy ? word(word(code + at.code_copies) + at.copies_entries + copy * 8) : code + at.code_instructions;
    return (long)(*(uintptr_t*)(frame + at.frame_position) - first);
}

// At shutdown, Python frees the states of threads that are still running.
uintptr_t own_thread(void) { return this_thread_state && !word(runtime + at.runtime_finalizing) ? this_thread_state() : 0; }

uintptr_t innermost_frame(uintptr_t thread) {
    if (!thread) return 0;
    return at.thread_frame != ABSENT ? word(thread + at.thread_frame) : word(word(thread + at.thread_cframe) + at.cframe_frame);
}

void record_python_stack(struct stack* stack) {
    uint64_t *words = stack->words + stack->native_count, *next = words;
    bool has_users_code = false;
    stack->is_in_package_import = false;
    uintptr_t frame = innermost_frame(own_thread());
    for (int step = 0; step < MOST_PYTHON_WORDS && next + 3 <= words + MOST_PYTHON_WORDS; step++) {
        if (!is_readable(frame, at.frame_state + 1)) break;
        const char* fields = (const char*)frame;
        int owner = at.minor >= 11 ? fields[at.frame_state] : OWNED_BY_GENERATOR;
        if (owner < FIRST_ENTRY_OWNER) {
            uintptr_t code = code_of(frame);
            uint32_t described = describe_code(code);
            int origin = described ? ((struct code*)&segdbg_guard.depot[described + 1])->origin : INSTALLED;
            has_users_code |= origin == USERS_OWN;
            stack->is_in_package_import = origin == IMPORTLIB && !has_users_code;
            if (stack->is_in_package_import) break;  // the outer imports would make each of these stacks a new one
            long position = described ? position_in(frame, code) : 0;
            // Python hides a frame until its prologue has run.
            bool has_begun = owner == OWNED_BY_GENERATOR || position >= 2L * integer(code + at.code_first_traceable);
            if (described && has_begun) *next++ = (uint64_t)described << 32 | (uint32_t)position;
        }
        // 3.11 marks the outermost frame of a run, in the byte before its owner. Later ones link in a frame of their own.
        if (at.minor <= 10 || (at.minor == 11 ? fields[at.frame_state - 1] : owner >= FIRST_ENTRY_OWNER)) *next++ = 0;
        frame = *(uintptr_t*)(fields + at.frame_previous);
    }
    if (stack->is_in_package_import && next > words + FEW_PYTHON_WORDS) next = words + FEW_PYTHON_WORDS;
    if (frame) *next++ = UINT64_MAX;  // there were more
    stack->python_count = (uint32_t)(next - words);
}
