// Finds libc's functions behind ours. dlsym would tie the library to one libc, and before glibc 2.34 may not be loaded.
#include "handler.h"

#include <pthread.h>
#include <stdlib.h>

sighandler_t __sysv_signal(int number, sighandler_t function);

#define OWN(name) {#name, (uintptr_t)name}
static const struct replacement replacements[] = {
    OWN(sigaction), OWN(signal), OWN(__sysv_signal), OWN(pthread_create), OWN(_exit),  OWN(execve),
    OWN(execv),     OWN(execvp), OWN(_Exit),         OWN(execl),          OWN(execlp),
};
static const char* const only_used[] = {"pthread_key_create", "pthread_setspecific", "kill", "abort"};
static void* originals[ABORT + 1];
size_t abort_size;

static bool is_ours(const struct dl_phdr_info* library) { return definition_in(library, "segdbg_enable"); }

// With `is_past_ours` false at first, this searches as RTLD_NEXT does.
static int look_in(struct dl_phdr_info* library, size_t size, void* is_past_ours) {
    (void)size;
    if (is_ours(library)) {
        *(bool*)is_past_ours = true;
        return 0;
    }
    for (size_t at = 0; at < COUNT(originals) && *(bool*)is_past_ours; at++) {
        const char* name = at < KEY_CREATE ? replacements[at].name : only_used[at - KEY_CREATE];
        const ElfW(Sym)* symbol = originals[at] ? NULL : definition_in(library, name);
        if (symbol && at == ABORT) abort_size = symbol->st_size;
        if (symbol) originals[at] = (void*)(library->dlpi_addr + symbol->st_value);
    }
    return 0;
}

// All are found at the first call, which the constructor makes at the latest: the search takes a lock of the loader's.
// Only an old glibc's thread functions come later, with libpthread.
void* original(enum original which) {
    if (!originals[SIGACTION] || (which == PTHREAD_CREATE && !originals[which])) {
        dl_iterate_phdr(look_in, &(bool){false});
        if (!originals[SIGACTION]) dl_iterate_phdr(look_in, &(bool){true});  // segdbg.enable() loads ours last
    }
    return originals[which];
}

static int redirect(struct dl_phdr_info* library, size_t size, void* unused) {
    (void)size, (void)unused;
    for (size_t at = 0; at < COUNT(replacements) && !is_ours(library); at++) {
        // A sanitizer's stand-in is the original, and must still find libc's own behind it.
        const ElfW(Sym)* symbol = definition_in(library, replacements[at].name);
        bool is_original =
            symbol && (at >= KEY_CREATE || originals[at] == (void*)(library->dlpi_addr + symbol->st_value));
        (is_original ? redirect_definition : redirect_calls)(library, &replacements[at]);
    }
    return 0;
}

// Does for a running process what LD_PRELOAD does at its start.
void redirect_loaded_libraries(void) {
    original(SIGACTION);
    dl_iterate_phdr(redirect, NULL);
}
