// malloc and its relatives, with glibc's behaviour at the edges. C++'s `new` and `delete` call these.
#include "guard.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

EXPORT void* malloc(size_t size) { return allocate(size, 16, BUFFER, CALLER); }

EXPORT void free(void* address) { release(address, BUFFER, CALLER); }

// A product that overflows becomes a size that cannot be had.
size_t product(size_t count, size_t size) { return __builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size; }

EXPORT void* calloc(size_t count, size_t size) { return allocate_zeros(product(count, size), BUFFER, CALLER); }

static void* resize_or_free(void* address, size_t size, const struct caller* caller) {
    if (size || !address) return resize(address, size, BUFFER, caller);
    release(address, BUFFER, caller);
    return NULL;
}

EXPORT void* realloc(void* address, size_t size) { return resize_or_free(address, size, CALLER); }

EXPORT void* reallocarray(void* address, size_t count, size_t size) {
    return resize_or_free(address, product(count, size), CALLER);
}

// An alignment that is no power of two is rounded up to one.
static void* aligned(size_t alignment, size_t size, const struct caller* caller) {
    if (alignment > SIZE_MAX / 2 + 1) {
        errno = EINVAL;
        return NULL;
    }
    size_t power = 16;
    while (power < alignment) power *= 2;
    return allocate(size, power, BUFFER, caller);
}

EXPORT void* memalign(size_t alignment, size_t size) { return aligned(alignment, size, CALLER); }

EXPORT void* aligned_alloc(size_t alignment, size_t size) { return aligned(alignment, size, CALLER); }

EXPORT void* valloc(size_t size) { return aligned((size_t)getpagesize(), size, CALLER); }

EXPORT void* pvalloc(size_t size) {
    size_t page = (size_t)getpagesize();
    return aligned(page, product(size / page + (size % page != 0), page), CALLER);
}

EXPORT int posix_memalign(void** result, size_t alignment, size_t size) {
    if (alignment < sizeof(void*) || alignment & (alignment - 1)) return EINVAL;
    void* address = aligned(alignment, size, CALLER);
    if (address) *result = address;
    return address ? 0 : ENOMEM;
}

// It is the size that was asked for, so that a job that uses all of it stays clear of the canary.
EXPORT size_t malloc_usable_size(void* address) {
    const struct block* block = block_at(address);
    if (block || !address) return block ? block->size : 0;
    return usable_size_in_glibc(address);
}
