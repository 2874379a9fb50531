// Both versions export the same names, so the copy that was loaded first answers for both.
namespace protobuf {

struct Message {
#if VERSION >= 32
    void *arena;
#endif
    const char *name;
    void *reserved;
};

__attribute__((noinline)) char initial(const Message &message) {
    return *message.name;
}

}  // namespace protobuf

extern "C" int parse_message() {
    protobuf::Message message = {};
    message.name = "model";
    return protobuf::initial(message);
}
