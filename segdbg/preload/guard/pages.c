// Opening and closing pages, and asking whether an address can be read.
#include "guard.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// From Linux 6.13. Unlike mprotect they split no mapping, so vm.max_map_count does not limit them.
enum { GUARD_INSTALL = 102, GUARD_REMOVE = 103 };
enum { SMALLEST_PAGE_BITS = 12, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

bool has_guard_regions = true;
// Even where there are guard regions, pages that the job has locked cannot take one.
static bool has_protected;
static uintptr_t readable_pages[1 << 14];

// Anonymous memory, by the system call itself: mmap is the guard's own. NULL if it fails.
void* map(void* address, size_t length, int protection, int flags) {
    long mapped = syscall(SYS_mmap, address, length, protection, ANONYMOUS | flags, -1, 0L);
    return mapped == -1 ? NULL : (void*)mapped;
}

// Only the pages that are used take memory.
void* table(size_t size) { return map(NULL, size, PROT_READ | PROT_WRITE, MAP_NORESERVE); }

// They read as zeros. A large block is mapped as glibc would map it, so that the kernel refuses the same sizes.
bool open_pages(char* start, size_t length, bool is_own_mapping) {
    if (is_own_mapping) return map(start, length, PROT_READ | PROT_WRITE, MAP_FIXED) != NULL;
    if (has_guard_regions && madvise(start, length, GUARD_REMOVE) != 0) return false;
    return !has_protected || mprotect(start, length, PROT_READ | PROT_WRITE) == 0;
}

// Any access now faults, and their memory goes back to the system.
void close_pages(char* start, size_t length, bool is_own_mapping) {
    static bool has_tried;
    forget_readable(start, length);
    if (has_guard_regions && !is_own_mapping) {
        // An emulator may accept the advice and do nothing.
        if (madvise(start, length, GUARD_INSTALL) == 0 && (has_tried || !is_readable((uintptr_t)start, 1))) {
            has_tried = true;
            return;
        }
        has_guard_regions = has_tried;
    }
    has_protected |= !is_own_mapping;
    map(start, length, PROT_NONE, MAP_FIXED | MAP_NORESERVE);
}

__attribute__((noinline)) static bool are_readable(uintptr_t first, uintptr_t last) {
    int error = errno;
    for (uintptr_t page = first; page <= last; page++) {
        uintptr_t* known = &readable_pages[page % COUNT(readable_pages)];
        if (*known == page) continue;
        // The kernel reads the signal set before it finds that -1 is no command.
        syscall(SYS_rt_sigprocmask, -1, page << SMALLEST_PAGE_BITS, NULL, sizeof(uint64_t));
        bool was_read = errno == EINVAL;
        errno = error;
        if (!was_read) return false;
        *known = page;
    }
    return true;
}

// The stacks that the guard walks may hold stale pointers, as when a greenlet switches. Reading one must not crash.
bool is_readable(uintptr_t address, size_t size) {
    uintptr_t first = address >> SMALLEST_PAGE_BITS, last = (address + size - 1) >> SMALLEST_PAGE_BITS;
    if (first == 0 || last < first) return false;
    return (first == last && readable_pages[first % COUNT(readable_pages)] == first) || are_readable(first, last);
}

void forget_readable(const char* start, size_t length) {
    uintptr_t first = (uintptr_t)start >> SMALLEST_PAGE_BITS;
    size_t count = (length + page_size) >> SMALLEST_PAGE_BITS;  // the kernel takes away whole pages of its own size
    for (size_t at = 0; at < count && at < COUNT(readable_pages); at++) {
        readable_pages[(first + at) % COUNT(readable_pages)] = 0;
    }
}
