// Which blocks hold Python objects, and how those that Python would keep for reuse are freed instead.
#include "python.h"

#include <dlfcn.h>

enum { HEADER = 16, MOST_HEADERS = 2, MOST_METACLASSES = 4, ADDRESS_BITS = 48 };

static const struct type* type_of_types;

bool is_type(const struct type* type) {
    for (int step = 0; step < MOST_METACLASSES; step++) {
        uintptr_t address = (uintptr_t)type;
        if (address % 8 || address >> ADDRESS_BITS || !is_readable(address, offsetof(struct type, rest))) return false;
        if (step && !IS_METACLASS(type)) return false;
        if ((type = type->head.type) == type_of_types) return type_of_types != NULL;
    }
    return false;
}

// The collector's links come before an object, and its managed dict and weak references before those.
static size_t size_before(const struct type* type) {
    unsigned long managed = at.minor < 11 ? 0 : at.minor == 11 ? MANAGED_DICT : MANAGED_DICT | MANAGED_WEAKREF;
    return (type->flags & HAS_GC ? HEADER : 0) + (type->flags & managed ? HEADER : 0);
}

// Fills in the live block's type and offset. Python takes other memory than objects from the same allocator.
bool find_object(struct block* block) {
    for (size_t offset = 0; offset <= MOST_HEADERS * HEADER && offset + HEADER <= block->size; offset += HEADER) {
        const struct object* object = (struct object*)(block->address + offset);
        // A dict's table may have a type's address in that place too, but then no count before it.
        if (!object->rest_of_count && is_type(object->type) && size_before(object->type) == offset) {
            block->object_offset = (uint8_t)offset;
            block->type = object->type;
            return true;
        }
    }
    return false;
}

// A stale pointer into a free list finds a new object there, and nobody is stopped. Only an object of the exact type
// goes on such a list, so it is given a twin of its type as it dies.
static struct recycled {
    const char* name;
    struct type* type;
    void (*dealloc)(struct object*);
    struct type twin;
} recycled[] = {
    {.name = "PyTuple_Type"}, {.name = "PyList_Type"}, {.name = "PyDict_Type"},
    {.name = "PyFloat_Type"}, {.name = "PyLong_Type"},
};

// Python frees deeply nested containers in turns, but only if their type has its original destructor. So each one must
// get either a twin or that destructor back. Small ints and the empty tuple never die, and must keep their type.
static void dealloc_as(struct recycled* kind, struct object* object, void (*own)(struct object*)) {
    if (object->type != kind->type || !segdbg_guard.covers_python) {
        if (object->type->dealloc == own) object->type->dealloc = kind->dealloc;  // a subclass in C may inherit it
    } else if (chunk_of((char*)object) || (kind->type->flags & HAS_GC && word((uintptr_t)object + at.object_size))) {
        if (!kind->twin.dealloc) {
            kind->twin = *kind->type;  // only now, when Python has filled it in
            kind->twin.dealloc = kind->dealloc;
        }
        object->type = &kind->twin;
    }
    kind->dealloc(object);
}

#define DEALLOC(number) \
    static void dealloc_##number(struct object* object) { dealloc_as(&recycled[number], object, dealloc_##number); }
DEALLOC(0) DEALLOC(1) DEALLOC(2) DEALLOC(3) DEALLOC(4)

void empty_free_lists(void) {
    void (*deallocs[])(struct object*) = {dealloc_0, dealloc_1, dealloc_2, dealloc_3, dealloc_4};
    type_of_types = at.minor ? dlsym(RTLD_DEFAULT, "PyType_Type") : NULL;
    for (size_t index = 0; type_of_types && index < COUNT(recycled); index++) {
        struct recycled* kind = &recycled[index];
        kind->type = dlsym(RTLD_DEFAULT, kind->name);
        if (!kind->type || !(kind->dealloc = kind->type->dealloc)) continue;
        kind->type->dealloc = deallocs[index];
    }
}
