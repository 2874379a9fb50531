// Finds a function's entry in .eh_frame. libgcc can too, but it suits only the glibc that it was built for.
#include "guard.h"

#include <sched.h>

// glibc has it since 2.35, and it takes no lock. The struct is glibc's dl_find_object, which older headers lack.
struct loaded_object {
    uint64_t flags;
    void *start, *end, *link_map;
    const void* index;
    uint64_t reserved[7];
};
int find_loaded_object(uintptr_t address, struct loaded_object* found) __asm__("_dl_find_object") __attribute__((weak));

// .eh_frame_hdr as linkers write it. The offsets count from its start, and the rows are sorted.
struct index {
    uint8_t version, pointer_form, count_form, row_form;
    int32_t pointer;
    uint32_t count;
    struct {
        int32_t function, entry;
    } rows[];
};
enum { SIGNED_4 = 0x0B, UNSIGNED_4 = 0x03, FROM_HERE = 0x10, FROM_START = 0x30 };

struct search {
    uintptr_t address;
    const struct index* index;
};

// Without that function, the search needs the loader's lock. The job holds that lock while dl_iterate_phdr calls it
// back, and threadpoolctl then waits for the GIL, which a thread in malloc may have. So the two take turns.
static int jobs_walks, searches;
static __thread __attribute__((tls_model("initial-exec"))) volatile bool is_searching;

static int walk_for_job(int (*callback)(struct dl_phdr_info*, size_t, void*), void* argument) {
    __atomic_add_fetch(&jobs_walks, 1, __ATOMIC_SEQ_CST);
    // A signal's handler must not wait for the search that it has interrupted.
    while (!is_searching && __atomic_load_n(&searches, __ATOMIC_SEQ_CST)) sched_yield();
    int result = dl_iterate_phdr(callback, argument);
    __atomic_sub_fetch(&jobs_walks, 1, __ATOMIC_SEQ_CST);
    return result;
}

void share_loader_with_job(const struct dl_phdr_info* libc) {
    const struct replacement walk = {"dl_iterate_phdr", (uintptr_t)walk_for_job};
    if (!find_loaded_object) redirect_definition(libc, &walk);
}

bool begin_search(void) {
    if (pthread_rwlock_tryrdlock(&loader_use) != 0) return false;
    is_searching = true;
    __atomic_add_fetch(&searches, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&jobs_walks, __ATOMIC_SEQ_CST)) return true;
    end_search();
    return false;
}

void end_search(void) {
    __atomic_sub_fetch(&searches, 1, __ATOMIC_SEQ_CST);
    is_searching = false;
    pthread_rwlock_unlock(&loader_use);
}

static int look_in(struct dl_phdr_info* library, size_t size, void* argument) {
    (void)size;
    struct search* search = argument;
    const struct index* index = NULL;
    bool holds_it = false;
    for (const ElfW(Phdr)* each = library->dlpi_phdr; each < library->dlpi_phdr + library->dlpi_phnum; each++) {
        uintptr_t start = library->dlpi_addr + each->p_vaddr;
        if (each->p_type == PT_GNU_EH_FRAME) index = (const struct index*)start;
        if (each->p_type == PT_LOAD && search->address - start < each->p_memsz) holds_it = true;
    }
    if (holds_it) search->index = index;
    return holds_it;
}

static const struct index* index_for(uintptr_t address) {
    if (find_loaded_object) {
        struct loaded_object found;
        return find_loaded_object(address, &found) == 0 ? found.index : NULL;
    }
    struct search search = {address, NULL};
    dl_iterate_phdr(look_in, &search);
    return search.index;
}

const uint8_t* unwind_entry_for(uintptr_t address, uintptr_t* function) {
    const struct index* index = index_for(address);
    if (!index || index->version != 1 || index->pointer_form != (FROM_HERE | SIGNED_4) ||
        index->count_form != UNSIGNED_4 || index->row_form != (FROM_START | SIGNED_4) || !index->count)
        return NULL;
    intptr_t offset = (intptr_t)(address - (uintptr_t)index);
    uint32_t first = 0;
    for (uint32_t end = index->count; end - first > 1;) {
        uint32_t middle = first + (end - first) / 2;
        *(index->rows[middle].function <= offset ? &first : &end) = middle;
    }
    *function = (uintptr_t)index + (uintptr_t)(intptr_t)index->rows[first].function;
    const uint8_t* entry = (const uint8_t*)index + index->rows[first].entry;
    // An entry begins with its length, a link, and the function's start and size.
    return address - *function < ((const uint32_t*)entry)[3] ? entry : NULL;
}
