// ctypes.CDLL("libc.so.6").free and a library loaded with RTLD_DEEPBIND look in glibc itself, and so pass over
// LD_PRELOAD. glibc's free would abort on the guard's blocks. So glibc's symbols are pointed at the guard's functions.
#include "guard.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define OWN(name) {#name, (uintptr_t)name}
static const struct replacement {
    const char* name;
    uintptr_t address;
} replacements[] = {
    OWN(malloc), OWN(calloc), OWN(realloc), OWN(reallocarray), OWN(free), OWN(malloc_usable_size),
    OWN(memalign), OWN(aligned_alloc), OWN(posix_memalign), OWN(valloc), OWN(pvalloc),
    OWN(mmap), OWN(mmap64), OWN(munmap), OWN(mremap), OWN(sigaction), OWN(signal),
};

// NULL if it has none.
static void* table_of(const struct link_map* library, long tag) {
    const ElfW(Dyn)* entry = library->l_ld;
    while (entry->d_tag && entry->d_tag != tag) entry++;
    return entry->d_tag && entry->d_un.d_ptr > library->l_addr ? (void*)entry->d_un.d_ptr : NULL;
}

static void rewrite(const struct link_map* libc, ElfW(Sym)* symbol, uintptr_t address) {
    // The table is in the first segment, which on some systems holds the code too.
    const ElfW(Phdr)* segment = (void*)(libc->l_addr + ((const ElfW(Ehdr)*)libc->l_addr)->e_phoff);
    while (segment->p_type != PT_LOAD) segment++;
    int protection = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    void* page = (void*)((uintptr_t)&symbol->st_value & ~(page_size - 1));
    if (mprotect(page, page_size, protection | PROT_WRITE) != 0) return;
    symbol->st_value = address - libc->l_addr;
    mprotect(page, page_size, protection);
}

// It must come from the library that has __libc_memalign. That may be one that stands in for glibc, such as tcmalloc.
size_t usable_size_in_glibc(void* address) {
    static size_t (*usable_size)(void*);
    Dl_info owner;
    if (!usable_size && dladdr(dlsym(RTLD_NEXT, "__libc_memalign"), &owner)) {
        usable_size = dlsym(dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "malloc_usable_size");
    }
    return address && usable_size ? usable_size(address) : 0;
}

void replace_libc_symbols(void) {
    void* handle = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    struct link_map* libc;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &libc) != 0) return;
    usable_size_in_glibc(NULL);  // while its name still leads to it
    ElfW(Sym)* symbols = table_of(libc, DT_SYMTAB);
    const char* names = table_of(libc, DT_STRTAB);
    const uint32_t* header = table_of(libc, DT_GNU_HASH);
    if (!symbols || !names || !header) return;
    // The header has the count of buckets, the first hashed symbol, and the size of a filter that follows it.
    const uint32_t *buckets = header + 4 + header[2] * sizeof(void*) / 4, *chain = buckets + header[0] - header[1];
    for (const struct replacement* own = replacements; own < replacements + COUNT(replacements); own++) {
        uint32_t hash = 5381;
        for (const char* letter = own->name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
        for (uint32_t at = buckets[hash % header[0]]; at; at = chain[at] & 1 ? 0 : at + 1) {
            if (strcmp(names + symbols[at].st_name, own->name) == 0) rewrite(libc, &symbols[at], own->address);
        }
    }
}
