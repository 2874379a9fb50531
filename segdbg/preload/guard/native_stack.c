// Return addresses, from .eh_frame. backtrace() reads that again for every frame, which takes a microsecond each. Here
// it is read once for each address, and a rule is remembered that says where the caller's frame is.
#include "guard.h"

#include <dlfcn.h>
#include <string.h>

#ifdef __x86_64__

enum { RBP = 6, RSP = 7, RETURN_ADDRESS = 16, INDEX_BITS = 16 };

// One word, so that threads can share it without a lock. Sizes are in words, and a frame of 0 ends the stack.
union rule {
    uint64_t whole;
    struct {
        uint64_t address : 48 - INDEX_BITS, frame_size : 20, is_from_rbp : 1, rbp_depth : 8;
    };
};

struct row {
    uint64_t base, offset, rbp_depth;
};

struct bases {
    void *text, *data;
    uintptr_t function;
};
const uint8_t* _Unwind_Find_FDE(uintptr_t address, struct bases* bases);

static volatile uint64_t rules[1 << INDEX_BITS];

static uint64_t leb128(const uint8_t** at) {
    uint64_t number = 0;
    int shift = 0;
    for (; **at & 0x80; shift += 7) number |= (uint64_t)(*(*at)++ & 0x7F) << shift;
    return number | (uint64_t)*(*at)++ << shift;
}

static uint64_t fixed(const uint8_t** at, size_t size) {
    uint64_t number = 0;
    memcpy(&number, *at, size);
    *at += size;
    return number;
}

// Runs DWARF's call frame instructions for `distance` bytes of code. False at one that compilers seldom write.
static bool run(const uint8_t* at, const uint8_t* end, uint64_t distance, struct row* row) {
    struct row remembered[8];
    size_t depth = 0;
    for (uint64_t reached = 0; at < end && reached <= distance;) {
        int code = *at++, operand = code & 0x3F;
        if (code >> 6 == 1) {  // advance_loc
            reached += (uint64_t)operand;
        } else if (code >> 6) {  // offset, restore
            uint64_t words = code >> 6 == 2 ? leb128(&at) : 0;
            if (operand == RBP) row->rbp_depth = words;
        } else if (code >= 2 && code <= 4) {  // advance_loc1, 2 and 4
            reached += fixed(&at, 1U << (code - 2));
        } else if (code >= 12 && code <= 14) {  // def_cfa, def_cfa_register, def_cfa_offset
            if (code != 14) row->base = leb128(&at);
            if (code != 13) row->offset = leb128(&at);
        } else if (code == 10 && depth < COUNT(remembered)) {  // remember_state
            remembered[depth++] = *row;
        } else if (code == 11 && depth) {  // restore_state
            *row = remembered[--depth];
        } else if (code == 0x2E) {  // GNU_args_size
            leb128(&at);
        } else if (code) {  // also `undefined`, which marks the outermost frame
            return false;
        }
    }
    return true;
}

static bool find_row(uintptr_t address, struct row* row) {
    struct bases bases;
    const uint8_t* entry = _Unwind_Find_FDE(address, &bases);
    if (!entry) return false;
    const uint8_t* entry_end = entry + 4 + *(const uint32_t*)entry;
    const uint8_t* common = entry + 4 - *(const uint32_t*)(entry + 4);
    const uint8_t* common_end = common + 4 + *(const uint32_t*)common;
    // Expect what every compiler writes: extra data, code in steps of 1, data in steps of -8, and 4-byte addresses.
    const char* extras = (const char*)common + 9;
    common = (const uint8_t*)extras + strlen(extras) + 1;
    if (extras[0] != 'z' || memcmp(common, (uint8_t[]){1, 0x78, RETURN_ADDRESS}, 3) != 0) return false;
    common += 3;
    uint64_t skipped = leb128(&common);
    common += skipped;
    if (common[-1] != 0x1B) return false;
    entry += 16;
    skipped = leb128(&entry);
    return run(common, common_end, UINT64_MAX, row) && run(entry + skipped, entry_end, address - bases.function, row);
}

static union rule rule_for(uintptr_t address) {
    union rule rule = {rules[address % COUNT(rules)]};
    if (rule.address == address >> INDEX_BITS) return rule;
    struct row row = {0};
    rule = (union rule){.address = address >> INDEX_BITS};
    if (pthread_rwlock_tryrdlock(&loader_use) != 0) return rule;
    bool is_found = find_row(address, &row);
    pthread_rwlock_unlock(&loader_use);
    if (is_found && (row.base == RBP || row.base == RSP) && row.offset < 8 << 20 && row.rbp_depth < 256) {
        rule.frame_size = row.offset / 8;
        rule.is_from_rbp = row.base == RBP;
        rule.rbp_depth = row.rbp_depth;
    }
    rules[address % COUNT(rules)] = rule.whole;
    return rule;
}

void record_native_stack(struct stack* stack, const void* caller, uint32_t depth) {
    const uint64_t *sp = (const uint64_t*)caller + 2, *rbp = *(uint64_t* const*)caller;
    uint32_t count = 0;
    while (sp[-1]) {
        stack->words[count++] = sp[-1];
        if (count == depth) break;
        union rule rule = rule_for(sp[-1] - 1);
        const uint64_t* above = (rule.is_from_rbp ? rbp : sp) + rule.frame_size;
        size_t used = 8U * (rule.rbp_depth ? rule.rbp_depth : 1);
        if (!rule.frame_size || above <= sp || !is_readable((uintptr_t)above - used, used)) break;
        if (rule.rbp_depth) rbp = (const uint64_t*)above[-(long)rule.rbp_depth];
        sp = above;
    }
    stack->native_count = count;
}

// Another library may be loaded at the same addresses.
EXPORT int dlclose(void* library) {
    int (*next)(void*) = dlsym(RTLD_NEXT, "dlclose");
    int result = next(library);
    for (size_t at = 0; at < COUNT(rules); at++) {
        if (rules[at]) rules[at] = 0;
    }
    return result;
}

#else

// On other CPUs only the direct caller is known.
void record_native_stack(struct stack* stack, const void* caller, uint32_t depth) {
    stack->words[0] = ((const uint64_t*)caller)[1];
    stack->native_count = depth > 0;
}

#endif
