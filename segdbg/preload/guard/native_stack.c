// Return addresses, from .eh_frame. backtrace() reads that again for every frame, which takes a microsecond each. Here
// it is read once for each address, and a rule is remembered that says where the caller's frame is.
#include "guard.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

// On aarch64, clang's __builtin_dwarf_cfa cannot be relied on to give the caller's stack pointer.
#if !defined UNKNOWN_CPU && !(defined __clang__ && defined __aarch64__)

enum { INDEX_BITS = 16, TAG_BITS = 48 - INDEX_BITS, SIZE_BITS = 20, GAP_BITS = 12 };

// Threads share rules without a lock, so each of the two words has the tag of the address that it is for.
// Sizes are in words, and a frame of 0 ends the stack. Depths are counted down from the top of the frame.
union rule {
    uint64_t words[2];
    struct {
        uint64_t tag : TAG_BITS, frame_size : SIZE_BITS, is_from_fp : 1, saves_fp : 1, : 10;
        uint64_t same_tag : TAG_BITS, return_depth : SIZE_BITS;
        int64_t fp_below_return : GAP_BITS;
    };
};

// In bytes. A depth of 0 is for a register that has not been saved.
struct row {
    uint64_t base, offset, fp_depth, return_depth;
};

// What the numbers in call frame instructions are multiplied by.
struct steps {
    uint64_t code, depth;
};

static volatile uint64_t rules[1 << INDEX_BITS][2];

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

static void note_saved(struct row* row, uint64_t which, uint64_t depth) {
    if (which == DWARF_FRAME_POINTER) row->fp_depth = depth;
    if (which == DWARF_RETURN_ADDRESS) row->return_depth = depth;
}

// Runs DWARF's call frame instructions for `distance` bytes of code. False at one that compilers seldom write.
static bool run(const uint8_t* at, const uint8_t* end, struct steps steps, uint64_t distance, struct row* row) {
    struct row remembered[8];
    size_t depth = 0;
    for (uint64_t reached = 0; at < end && reached <= distance;) {
        int code = *at++, operand = code & 0x3F;
        if (code >> 6 == 1) {  // advance_loc
            reached += (uint64_t)operand * steps.code;
        } else if (code >> 6) {  // offset, restore
            note_saved(row, (uint64_t)operand, code >> 6 == 2 ? leb128(&at) * steps.depth : 0);
        } else if (code == 5 || code == 6) {  // offset_extended, restore_extended
            uint64_t which = leb128(&at);
            note_saved(row, which, code == 5 ? leb128(&at) * steps.depth : 0);
        } else if (code >= 2 && code <= 4) {  // advance_loc1, 2 and 4
            reached += fixed(&at, 1U << (code - 2)) * steps.code;
        } else if (code >= 12 && code <= 14) {  // def_cfa, def_cfa_register, def_cfa_offset
            if (code != 14) row->base = leb128(&at);
            if (code != 13) row->offset = leb128(&at);
        } else if (code == 10 && depth < COUNT(remembered)) {  // remember_state
            remembered[depth++] = *row;
        } else if (code == 11 && depth) {  // restore_state
            *row = remembered[--depth];
        } else if (code == 0x2E) {  // GNU_args_size
            leb128(&at);
        } else if (code && code != 0x2D) {  // nop, and aarch64's mark for signing, need nothing
            // This includes `undefined`, which marks the outermost frame.
            return false;
        }
    }
    return true;
}

static bool find_row(uintptr_t address, struct row* row) {
    uintptr_t function;
    const uint8_t* entry = unwind_entry_for(address, &function);
    if (!entry) return false;
    const uint8_t* entry_end = entry + 4 + *(const uint32_t*)entry;
    const uint8_t* common = entry + 4 - *(const uint32_t*)(entry + 4);
    const uint8_t* common_end = common + 4 + *(const uint32_t*)common;
    // Expect what every compiler writes: extra data, small steps of which data's is negative, and 4-byte addresses.
    const char* extras = (const char*)common + 9;
    common = (const uint8_t*)extras + strlen(extras) + 1;
    if (extras[0] != 'z' || common[0] > 4 || common[1] >> 6 != 1 || common[2] != DWARF_RETURN_ADDRESS) return false;
    struct steps steps = {common[0], 0x80U - common[1]};
    common += 3;
    uint64_t skipped = leb128(&common);
    common += skipped;
    if (common[-1] != 0x1B) return false;
    entry += 16;
    skipped = leb128(&entry);
    return run(common, common_end, steps, UINT64_MAX, row) &&
           run(entry + skipped, entry_end, steps, address - function, row);
}

static union rule rule_from(const struct row* row) {
    int64_t gap = row->fp_depth ? (int64_t)(row->fp_depth - row->return_depth) / 8 : 0;
    union rule rule = {
        .frame_size = row->offset / 8,
        .is_from_fp = row->base == DWARF_FRAME_POINTER,
        .saves_fp = row->fp_depth != 0,
        .return_depth = row->return_depth / 8,
        .fp_below_return = gap,
    };
    bool fits = 8U * rule.frame_size == row->offset && 8U * rule.return_depth == row->return_depth &&
                rule.fp_below_return == gap;
    bool is_usable = fits && rule.return_depth && (rule.is_from_fp || row->base == DWARF_STACK_POINTER);
    return is_usable ? rule : (union rule){0};
}

static union rule rule_for(uintptr_t address) {
    volatile uint64_t* kept = rules[address / SMALLEST_INSTRUCTION % COUNT(rules)];
    uint64_t tag = address / SMALLEST_INSTRUCTION >> INDEX_BITS;
    union rule rule = {{kept[0], kept[1]}};
    if (rule.tag == tag && rule.same_tag == tag) return rule;
    struct row row = {0};
    if (!begin_search()) return (union rule){0};
    bool is_found = find_row(address, &row);
    end_search();
    rule = is_found ? rule_from(&row) : (union rule){0};
    rule.tag = tag;
    rule.same_tag = tag;
    kept[0] = rule.words[0];
    kept[1] = rule.words[1];
    return rule;
}

void record_native_stack(struct stack* stack, const struct caller* caller, uint32_t depth) {
    const uint64_t *sp = (void*)caller->stack_pointer, *fp = (void*)caller->frame_pointer;
    uint32_t count = 0;
    for (uintptr_t address = caller->return_address; (address = plain_return_address(address));) {
        stack->words[count++] = address;
        if (count == depth) break;
        union rule rule = rule_for(address - 1);
        const uint64_t* above = (rule.is_from_fp ? fp : sp) + rule.frame_size;
        const uint64_t *saved_return = above - rule.return_depth, *saved_fp = saved_return - rule.fp_below_return;
        const uint64_t* lowest = saved_fp < saved_return ? saved_fp : saved_return;
        size_t used = 8U * ((size_t)abs((int)rule.fp_below_return) + 1);
        if (!rule.frame_size || above <= sp || !is_readable((uintptr_t)lowest, used)) break;
        if (rule.saves_fp) fp = (const uint64_t*)*saved_fp;
        address = *saved_return;
        sp = above;
    }
    stack->native_count = count;
}

// Another library may be loaded at the same addresses.
EXPORT int dlclose(void* library) {
    int (*next)(void*) = dlsym(RTLD_NEXT, "dlclose");
    int result = next(library);
    for (size_t at = 0; at < COUNT(rules); at++) {
        if (rules[at][0]) rules[at][0] = rules[at][1] = 0;
    }
    return result;
}

#else

// Only the direct caller is known.
void record_native_stack(struct stack* stack, const struct caller* caller, uint32_t depth) {
    stack->words[0] = plain_return_address(caller->return_address);
    stack->native_count = depth > 0;
}

#endif
