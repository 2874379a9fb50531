// The text being read is a global, which each call clears when it is done.
static const char *volatile text;
static volatile int entered, finished;

namespace tokenizer {

__attribute__((noinline)) int scan() {
    // The waits make the unlucky timing happen every time: the second call ends while the first is reading.
    if (__sync_add_and_fetch(&entered, 1) == 2) {
        text = nullptr;
        for (finished = 1;;) {}
    }
    while (!finished) {}
    int words = 1;
    for (const char *next = text; *next; ++next) words += *next == ' ';
    return words;
}

}  // namespace tokenizer

extern "C" int count_words(const char *input) {
    text = input;
    return tokenizer::scan();
}
