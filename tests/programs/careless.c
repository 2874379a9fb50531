// An extension with each classic mistake in counting references, beside healthy code that looks like them.
// A mistake is on the line that names it.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <sys/mman.h>

typedef struct {
    PyObject_HEAD
    PyObject *value, *borrowed;
} Box;

static PyObject *remembered, *pile[64];
static int piled;

static int box_init(Box* self, PyObject* arguments, PyObject* keywords) {
    PyObject* value;
    if (!PyArg_ParseTuple(arguments, "O", &value)) return -1;
    Py_INCREF(value);
    Py_XSETREF(self->value, value);
    return 0;
}

static void box_dealloc(Box* self) {
    Py_XDECREF(self->value);
    Py_XDECREF(self->borrowed);
    Py_TYPE(self)->tp_free(self);
}

static PyObject* box_get(Box* self, PyObject* unused) {
    Py_INCREF(self->value);
    return self->value;
}

static PyObject* box_peek(Box* self, PyObject* unused) { return self->value; }

static PyObject* box_content(Box* self, void* unused) { return self->value; }

static int box_set_spare(Box* self, PyObject* value, void* unused) {
    self->borrowed = value;
    return 0;
}

static PyObject* box_item(Box* self, PyObject* index) { return PyList_GetItem(self->value, PyLong_AsSsize_t(index)); }

static PyObject* box_add(PyObject* self, PyObject* other) {
    PyObject* sum = PyNumber_Add(((Box*)self)->value, other);
    Py_DECREF(other);  // box_add
    return sum;
}

static PyObject* first(PyObject* module, PyObject* list) { return PyList_GetItem(list, 0); }

static PyObject* measure(PyObject* module, PyObject* text) {
    Py_ssize_t length = PyObject_Length(text);
    Py_DECREF(text);  // measure
    return PyLong_FromSsize_t(length);
}

static PyObject* wrap(PyObject* module, PyObject* item) {
    PyObject* list = PyList_New(1);
    PyList_SetItem(list, 0, item);
    return list;
}

static PyObject* wrap_first(PyObject* module, PyObject* list) {
    PyObject* copy = PyList_New(1);
    PyList_SetItem(copy, 0, PyList_GetItem(list, 0));
    return copy;
}

static PyObject* remember(PyObject* module, PyObject* item) {
    remembered = item;
    Py_RETURN_NONE;
}

static PyObject* recall(PyObject* module, PyObject* unused) { return PyObject_Repr(remembered); }

static PyObject* nothing(PyObject* module, PyObject* unused) { return Py_None; }

static PyObject* kind_of(PyObject* module, PyObject* item) { return (PyObject*)Py_TYPE(item); }

static PyObject* notify(PyObject* module, PyObject* arguments) {
    PyObject *callback = PyTuple_GET_ITEM(arguments, 0), *item = PyTuple_GET_ITEM(arguments, 1);
    PyObject* answer = PyObject_CallFunctionObjArgs(callback, item, NULL);
    Py_DECREF(item);  // notify
    return answer;
}

// It is wrong only where it fails.
static PyObject* checksum(PyObject* module, PyObject* record) {
    const unsigned char* bytes = (const unsigned char*)PyBytes_AS_STRING(record);
    unsigned long sum = 0;
    if (bytes[0] == '!') {
        Py_DECREF(record);  // checksum
        return PyErr_Format(PyExc_ValueError, "a bad record");
    }
    for (Py_ssize_t at = 0; at < PyBytes_GET_SIZE(record); at++) sum = (sum * 31 + bytes[at]) % 1000003;
    return PyLong_FromUnsignedLong(sum);
}

// These two are right, though they leave a stale pointer behind, as std::vector does.
static PyObject* push(PyObject* module, PyObject* item) {
    Py_INCREF(item);
    pile[piled++] = item;
    Py_RETURN_NONE;
}

static PyObject* pop(PyObject* module, PyObject* unused) { return pile[--piled]; }

// These are right as well, and keep their reference where no search finds it.
static volatile uintptr_t hidden;

static PyObject* hide(PyObject* module, PyObject* item) {
    Py_INCREF(item);
    hidden = ~(uintptr_t)item;
    Py_RETURN_NONE;
}

static PyObject* unhide(PyObject* module, PyObject* unused) {
    Py_DECREF((PyObject*)~hidden);
    Py_RETURN_NONE;
}

static PyObject* hide_first(PyObject* module, PyObject* list) { return hide(module, PyList_GetItem(list, 0)); }

static PyObject* reveal(PyObject* module, PyObject* unused) { return (PyObject*)~hidden; }

static PyObject** arena;
static int stashed;

static PyObject* stash(PyObject* module, PyObject* item) {
    if (!arena) arena = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Py_INCREF(item);
    arena[stashed++] = item;
    Py_RETURN_NONE;
}

static PyObject* unstash(PyObject* module, PyObject* unused) {
    Py_DECREF(arena[--stashed]);
    Py_RETURN_NONE;
}

static PyObject* pin(PyObject* module, PyObject* item) {
    Py_INCREF(item);
    Py_RETURN_NONE;
}

static PyObject* unpin(PyObject* module, PyObject* item) {
    Py_DECREF(item);
    Py_RETURN_NONE;
}

// These three are right too. The pointer in `watched` is only ever compared.
static PyObject* own(PyObject* module, PyObject* item) {
    Py_INCREF(item);
    return item;
}

static PyObject* apply(PyObject* module, PyObject* arguments) {
    return PyObject_CallFunctionObjArgs(PyTuple_GET_ITEM(arguments, 0), PyTuple_GET_ITEM(arguments, 1), NULL);
}

static PyObject* volatile watched;

static PyObject* watch(PyObject* module, PyObject* item) {
    PyObject* answer = PyBool_FromLong(item == watched);
    watched = item;
    return answer;
}

// A helper that lends is right, if its caller knows that.
static __attribute__((noipa)) PyObject* last_of(PyObject* list) { return PyList_GET_ITEM(list, PyList_GET_SIZE(list) - 1); }

static PyObject* last(PyObject* module, PyObject* list) {
    PyObject* item = last_of(list);
    return PyErr_Occurred() ? NULL : item;
}

static PyObject* same(PyObject* module, PyObject* item) { return item; }

static PyObject* second(PyObject* module, PyObject* const* arguments, Py_ssize_t count) { return arguments[1]; }

static PyObject* total(PyObject* module, PyObject* list) {
    Py_ssize_t sum = 0;
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(list); at++) {
        PyObject* item = PyList_GET_ITEM(list, at);
        Py_ssize_t length = PyObject_Length(item);
        if (length == 7) Py_DECREF(item);  // total
        sum += length;
    }
    return PyLong_FromSsize_t(sum);
}

static PyObject* replace_first(PyObject* module, PyObject* list) {
    PyObject* old = PyList_GetItem(list, 0);
    PyList_SetItem(list, 0, PyLong_FromLong(0));
    return PyObject_Repr(old);
}

static PyObject* grow(PyObject* module, PyObject* unused) {
    PyObject *old = PyBytes_FromStringAndSize(NULL, 8), *grown = old;
    _PyBytes_Resize(&grown, 400);
    return PyObject_Repr(old);
}

static int peg_init(Box* self, PyObject* arguments, PyObject* keywords) { return PyArg_ParseTuple(arguments, "O", &self->value) - 1; }

static PyObject* peg_new(PyTypeObject* type, PyObject* arguments, PyObject* keywords) { return type->tp_alloc(type, 0); }

static void greedy_dealloc(Box* self) {
    Py_XDECREF(self->value);  // greedy_dealloc
    box_dealloc(self);  // greedy_dealloc
    PyErr_Occurred();
}

static PyTypeObject BoxType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "careless.Box",
    .tp_basicsize = sizeof(Box),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)box_init,
    .tp_dealloc = (destructor)box_dealloc,
    .tp_as_number = &(PyNumberMethods){.nb_add = box_add},
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = (binaryfunc)box_item},
    .tp_methods = (PyMethodDef[]){{"get", (PyCFunction)box_get, METH_NOARGS}, {"peek", (PyCFunction)box_peek, METH_NOARGS}, {0}},
    .tp_getset = (PyGetSetDef[]){{"content", (getter)box_content}, {"spare", NULL, (setter)box_set_spare}, {0}},
};

static PyTypeObject PegType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "careless.Peg", .tp_base = &BoxType, .tp_new = peg_new, .tp_init = (initproc)peg_init,
};
static PyTypeObject GreedyType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "careless.Greedy", .tp_base = &BoxType, .tp_dealloc = (destructor)greedy_dealloc,
};
// It inherits its destructor.
static PyTypeObject ChainType = {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "careless.Chain", .tp_base = &PyList_Type};

#define ONE(name) {#name, name, METH_O}
#define NONE(name) {#name, name, METH_NOARGS}
static PyMethodDef functions[] = {
    ONE(first), ONE(measure), ONE(wrap), ONE(remember), ONE(kind_of), ONE(checksum), ONE(push), ONE(hide),
    ONE(own), ONE(watch), ONE(last), ONE(same), ONE(total), ONE(replace_first), NONE(grow), {"apply", apply, METH_VARARGS},
    ONE(wrap_first), ONE(hide_first), NONE(reveal), ONE(stash), NONE(unstash), ONE(pin), ONE(unpin),
    {"second", (PyCFunction)second, METH_FASTCALL},
    NONE(recall), NONE(nothing), NONE(pop), NONE(unhide), {"notify", notify, METH_VARARGS}, {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "careless", NULL, -1, functions};

PyMODINIT_FUNC PyInit_careless(void) {
    PyObject* module = PyModule_Create(&definition);
    for (PyTypeObject** type = (PyTypeObject*[]){&BoxType, &PegType, &GreedyType, &ChainType, NULL}; *type; type++) {
        if (!module || PyType_Ready(*type)) return NULL;
        Py_INCREF(*type);
        PyModule_AddObject(module, strchr((*type)->tp_name, '.') + 1, (PyObject*)*type);
    }
    return module;
}
