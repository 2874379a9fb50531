// Loaded with ctypes.PyDLL. It declares the one function that it needs, so one build serves every Python.
extern "C" void *PyObject_CallObject(void *callable, void *arguments);

namespace chain {
struct Relay {
    void *callable;
    void *call() const { return PyObject_CallObject(callable, nullptr); }
};

template <typename T> T load(const volatile T *address) { return *address; }
}

extern "C" void *relay(void *callable) { return chain::Relay{callable}.call(); }

extern "C" int fault() { return chain::load<int>(nullptr); }
