// --guard-all: Python's own allocators are replaced too, before the interpreter starts.
#include "guard.h"

#include <dlfcn.h>

enum { MEM_DOMAIN = 1, OBJECT_DOMAIN = 2 };

// PyMemAllocatorEx. Its context is the kind of content.
struct allocator {
    uintptr_t context;
    void* (*allocate)(uintptr_t, size_t);
    void* (*allocate_zeros)(uintptr_t, size_t, size_t);
    void* (*resize)(uintptr_t, void*, size_t);
    void (*release)(uintptr_t, void*);
};

static void* python_malloc(uintptr_t content, size_t size) {
    segdbg_guard.covers_python = true;  // only now, since PYTHONMALLOC and -X dev put Python's own back
    return allocate(size, 16, content, CALLER);
}

static void* python_calloc(uintptr_t content, size_t count, size_t size) {
    return allocate_zeros(product(count, size), content, CALLER);
}

static void* python_realloc(uintptr_t content, void* address, size_t size) {
    return resize(address, size, content, CALLER);
}

static void python_free(uintptr_t content, void* address) { release(address, content, CALLER); }

void guard_python_allocators(void) {
    void (*set_allocator)(int, struct allocator*) = dlsym(RTLD_DEFAULT, "PyMem_SetAllocator");
    struct allocator allocator = {BUFFER, python_malloc, python_calloc, python_realloc, python_free};
    if (set_allocator) set_allocator(MEM_DOMAIN, &allocator);
    allocator.context = PYTHON_OBJECT;
    // A free-threaded build finds its objects by walking mimalloc's heaps, so they must stay there.
    if (set_allocator && !is_free_threaded()) {
        set_allocator(OBJECT_DOMAIN, &allocator);
        empty_free_lists();
    }
    dlerror();
}
