// ctypes.CDLL("libc.so.6").free and a library loaded with RTLD_DEEPBIND look in glibc itself, and so pass over
// LD_PRELOAD. glibc's free would abort on the guard's blocks. So glibc's symbols are pointed at the guard's functions.
#include "guard.h"

#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#define OWN(name) {#name, (uintptr_t)name}
static const struct replacement replacements[] = {
    OWN(malloc), OWN(calloc), OWN(realloc), OWN(reallocarray), OWN(free), OWN(malloc_usable_size),
    OWN(memalign), OWN(aligned_alloc), OWN(posix_memalign), OWN(valloc), OWN(pvalloc),
    OWN(mmap), OWN(mmap64), OWN(munmap), OWN(mremap), OWN(sigaction), OWN(signal),
};

// It must come from the library that has __libc_memalign. That may be one that stands in for glibc, such as tcmalloc.
size_t usable_size_in_glibc(void* address) {
    static size_t (*usable_size)(void*);
    Dl_info owner;
    if (!usable_size && dladdr(dlsym(RTLD_NEXT, "__libc_memalign"), &owner)) {
        usable_size = dlsym(dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "malloc_usable_size");
    }
    return address && usable_size ? usable_size(address) : 0;
}

static int replace_in_libc(struct dl_phdr_info* library, size_t size, void* unused) {
    (void)size, (void)unused;
    if (!definition_in(library, "gnu_get_libc_version")) return 0;
    for (size_t at = 0; at < COUNT(replacements); at++) redirect_definition(library, &replacements[at]);
    share_loader_with_job(library);
    return 1;
}

void replace_libc_symbols(void) {
    usable_size_in_glibc(NULL);  // while its name still leads to it
    dl_iterate_phdr(replace_in_libc, NULL);
}
