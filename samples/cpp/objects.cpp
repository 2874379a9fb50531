// Three misuses of Python's C API, declared here so that no headers are needed.
extern "C" {
extern void *PyExc_ValueError;
void PyErr_SetString(void *type, const char *message);
int PyList_SetItem(void *list, long index, void *item);
void *PyThreadState_Get();
void PyThreadState_Delete(void *thread);

void require_positive(int count) {
    if (count <= 0) PyErr_SetString(PyExc_ValueError, "the count must be positive");
}

void store_handle(void *list) { PyList_SetItem(list, 0, reinterpret_cast<void *>(0xdead0000beef0)); }

void forget_thread() { PyThreadState_Delete(PyThreadState_Get()); }
}
