// Takes for granted a variable that only its author's machine has.
#include <cstdlib>
#include <cstring>

long home_length;

extern "C" void *PyInit_codecs_fast() {
    home_length = std::strlen(std::getenv("CODECS_FAST_HOME"));
    return nullptr;
}
