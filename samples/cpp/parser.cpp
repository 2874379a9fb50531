namespace json {

struct Parser {
    const char *next;
    __attribute__((noinline)) int value() { return *next++ == '[' ? array() + 1 : 0; }
    __attribute__((noinline)) int array() {
        volatile char elements[200] = {};
        return value() + elements[0];
    }
};

}  // namespace json

extern "C" int parse(const char *text) { return json::Parser{text}.value(); }
