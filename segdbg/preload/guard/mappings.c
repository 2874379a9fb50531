// Use after munmap. An unmapped range stays reserved, so that no later mapping takes its place and hides the mistake.
#include "guard.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_RESERVED ((size_t)256 << 30)

// The newest mappings, live or reserved, in a ring.
static struct block mappings[2048];
static size_t next, reserved;

static size_t whole_pages(size_t length) { return (length + page_size - 1) & ~(page_size - 1); }

static void forget(struct block* mapping) {
    if (mapping->state == FREED) {
        syscall(SYS_munmap, mapping->address, mapping->size);
        reserved -= mapping->size;
    }
    mapping->state = UNUSED;
}

// The job is about to use these addresses in a way that the guard does not follow.
static void forget_range(const char* start, size_t length) {
    if (!start || !enter(NULL, NULL, 0)) return;
    forget_readable(start, length);
    for (struct block* mapping = mappings; mapping < mappings + segdbg_guard.mapping_count; mapping++) {
        if (mapping->address < start + length && start < mapping->address + mapping->size) forget(mapping);
    }
    leave();
}

static void* map_and_record(void* start, size_t length, int protection, int flags, int file, off_t at,
                            const struct caller* caller) {
    int error = errno;
    forget_range(start, length);
    errno = error;
    void* mapped = (void*)syscall(SYS_mmap, start, length, protection, flags, file, at);
    struct stack stack;
    // A job that chooses addresses or reserves them manages its own address space.
    if (mapped != MAP_FAILED && !start && protection != PROT_NONE && enter(&stack, caller, MOST_NATIVE_FRAMES)) {
        struct block* mapping = &mappings[next++ % COUNT(mappings)];
        forget(mapping);
        *mapping = (struct block){.address = mapped, .size = length, .made = event_of(&stack), .state = LIVE};
        segdbg_guard.mappings = mappings;
        segdbg_guard.mapping_count = next < COUNT(mappings) ? next : COUNT(mappings);
        leave();
        errno = error;
    }
    return mapped;
}

EXPORT void* mmap(void* start, size_t length, int protection, int flags, int file, off_t at) {
    return map_and_record(start, length, protection, flags, file, at, CALLER);
}

EXPORT void* mmap64(void* start, size_t length, int protection, int flags, int file, off_t at) {
    return map_and_record(start, length, protection, flags, file, at, CALLER);
}

static bool reserve(char* start, size_t length, const struct stack* stack) {
    for (struct block* mapping = mappings; mapping < mappings + segdbg_guard.mapping_count; mapping++) {
        if (mapping->state != LIVE || mapping->address != start) continue;
        if (whole_pages(mapping->size) != whole_pages(length) || reserved + length > MOST_RESERVED) return false;
        if (!may_take_addresses()) return false;
        mapping->freed = event_of(stack);
        forget_readable(start, length);
        if (!map(start, length, PROT_NONE, MAP_FIXED | MAP_NORESERVE)) return false;
        mapping->state = FREED;
        reserved += mapping->size;
        return true;
    }
    return false;
}

EXPORT int munmap(void* start, size_t length) {
    int error = errno;
    struct stack stack;
    bool is_reserved = false;
    if (enter(&stack, CALLER, MOST_NATIVE_FRAMES)) {
        is_reserved = reserve(start, length, &stack);
        leave();
    }
    if (!is_reserved) forget_range(start, length);
    errno = error;
    return is_reserved ? 0 : (int)syscall(SYS_munmap, start, length);
}

EXPORT void* mremap(void* start, size_t length, size_t new_length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void* target = flags & MREMAP_FIXED ? va_arg(rest, void*) : NULL;
    va_end(rest);
    // It may need the addresses after it, to grow in place.
    forget_range(start, flags & MREMAP_MAYMOVE || length > new_length ? length : new_length);
    forget_range(target, new_length);
    return (void*)syscall(SYS_mremap, start, length, new_length, flags, target);
}
