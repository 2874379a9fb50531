// The two ways in: LD_PRELOAD with a setting in the environment, and segdbg.enable().
#include "handler.h"

static bool is_set_up;

static void set_up(void) {
    if (!is_set_up) give_signal_stack();
    is_set_up = true;
    catch_signals();
}

// Not getenv, which bash and others replace with one that is not ready yet.
static const char* value_after(const char* prefix) {
    for (char** entry = environ; entry && *entry; entry++) {
        const char *text = *entry, *wanted = prefix;
        while (*wanted && *text == *wanted) text++, wanted++;
        if (!*wanted) return text;
    }
    return NULL;
}

__attribute__((constructor)) static void start(void) {
    int error = errno;
    const char* setting = value_after("SEGDBG_HANDLER=");
    original(SIGACTION);
    if (setting) {
        address_segdbg(setting);
        set_up();
    }
    errno = error;
}

// The two lists start the helper that makes the report, and must last. Nothing changes under `segdbg run`.
EXPORT void segdbg_enable(char** arguments, char** environment) {
    static bool is_enabled;
    if (is_set_up && !is_enabled) return;
    is_enabled = true;
    start_segdbg_later(arguments, environment);
    redirect_loaded_libraries();
    set_up();
}

// A program built with AddressSanitizer refuses to start if another library is loaded ahead of that one.
EXPORT const char* __asan_default_options(void) { return "verify_asan_link_order=0"; }
