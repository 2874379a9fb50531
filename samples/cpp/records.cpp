#include <cstdlib>
#include <cstring>

static char *title, *rows;

extern "C" void open_table() {
    // Blocks of one size come to lie side by side once the heap's holes are used up.
    int tries = 0;
    do {
        title = rows;
        rows = static_cast<char *>(std::malloc(2000));
    } while (++tries < 1000 && (!title || rows < title || rows > title + 2048));
}

extern "C" void set_title(const char *text) { std::strcpy(title, text); }
extern "C" void close_table() { std::free(rows); }
