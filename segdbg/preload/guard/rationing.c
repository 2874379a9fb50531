// Which blocks get pages of their own. A page takes memory, two system calls and a fault, so not every block can.
#include "guard.h"

// Imports make most blocks and few of the bugs. So past the first few, what packages make as they load is pooled.
// Where pages are large there are few of them, and imports must not take them all.
enum { PAGED_IN_IMPORTS = 10000 };
// Past this many small blocks, a stack that has had its share gets pages only now and then.
enum { PAGED_FREELY = 50000, SHARE_OF_A_STACK = 64, ONE_IN = 32 };
// With mprotect each block is two mappings. This leaves half of the usual vm.max_map_count to the job.
enum { MOST_WITH_MPROTECT = 16000 };

size_t paged_blocks, most_paged_blocks = 1 << 14;
static size_t made_in_imports, made_elsewhere;
static uint32_t made_by_stack[1 << 16];

static bool is_passed_over(uint32_t stack, bool is_in_package_import) {
    if (is_in_package_import) return ++made_in_imports > PAGED_IN_IMPORTS || paged_blocks > most_paged_blocks / 2;
    uint32_t count = ++made_by_stack[stack % COUNT(made_by_stack)];
    bool is_common = ++made_elsewhere > PAGED_FREELY && count > SHARE_OF_A_STACK && count % ONE_IN != 0;
    return is_common && !segdbg_guard.covers_python;  // --guard-all is thorough at any cost
}

bool gets_pages(size_t size, uint32_t stack, bool is_in_package_import) {
    bool is_small = size <= LARGEST_POOLED;
    if (is_small && is_passed_over(stack, is_in_package_import)) {
        segdbg_guard.shortfalls |= is_in_package_import ? IMPORTS_POOLED : COMMON_POOLED;
        return false;
    }
    bool has_no_memory = is_small && paged_blocks >= most_paged_blocks;
    // Large blocks may have the last quarter of the mappings, since they cannot be pooled.
    size_t most_mapped = is_small ? MOST_WITH_MPROTECT / 4 * 3 : MOST_WITH_MPROTECT;
    if (has_no_memory || (!has_guard_regions && paged_blocks >= most_mapped)) {
        segdbg_guard.shortfalls |= OUT_OF_PAGES;
        return false;
    }
    return true;
}
