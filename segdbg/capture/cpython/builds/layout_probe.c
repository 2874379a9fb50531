/* Prints the fields of layout.Layout for the CPython whose headers it is compiled with. See generate_layouts.py. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <opcode.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#include <pycore_pystate.h>
#if MINOR >= 9
#include <pycore_interp.h>
#include <pycore_runtime.h>
#endif
#if MINOR >= 11
#include <pycore_dict.h>
#include <pycore_frame.h>
#include <pycore_moduleobject.h>
#endif
#if MINOR >= 14
#include <pycore_interpframe.h>
#endif

#define VALUE(name, value) printf(#name " %ld\n", (long)(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))

#if MINOR <= 10
/* These two are private to Objects/dict-common.h and Objects/moduleobject.c. */
typedef struct { Py_ssize_t refcnt, dk_size, lookup, usable, dk_nentries; char dk_indices[]; } Keys;
typedef struct { PyObject_HEAD PyObject *md_dict; } Module;
#else
typedef PyDictKeysObject Keys;
typedef PyModuleObject Module;
#endif

static void runtime(void) {
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
#if MINOR == 8
    FIELD(runtime_finalizing, _PyRuntimeState, finalizing);
    FIELD(runtime_gc, _PyRuntimeState, gc);
    FIELD(gc_collecting, struct _gc_runtime_state, collecting);
#else
    FIELD(runtime_finalizing, _PyRuntimeState, _finalizing);
    FIELD(interp_gc, PyInterpreterState, gc);
    FIELD(gc_collecting, struct _gc_runtime_state, collecting);
#endif
    FIELD(interp_next, PyInterpreterState, next);
    FIELD(interp_sysdict, PyInterpreterState, sysdict);
#if MINOR <= 10
    FIELD(interp_threads, PyInterpreterState, tstate_head);
#else
    FIELD(interp_threads, PyInterpreterState, threads.head);
#endif
#if MINOR <= 11
    FIELD(runtime_gil, _PyRuntimeState, ceval.gil);
#else
    FIELD(interp_gil, PyInterpreterState, ceval.gil);
    FIELD(interp_exiting, PyInterpreterState, finalizing);
#endif
    VALUE(gil_size, sizeof(struct _gil_runtime_state));
    FIELD(gil_holder, struct _gil_runtime_state, last_holder);
    FIELD(gil_locked, struct _gil_runtime_state, locked);
#ifdef Py_GIL_DISABLED
    FIELD(gil_enabled, struct _gil_runtime_state, enabled);
#endif
}

static void thread(void) {
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_interp, PyThreadState, interp);
    FIELD(thread_id, PyThreadState, thread_id);
#if MINOR <= 10
    FIELD(thread_frame, PyThreadState, frame);
#elif MINOR >= 13
    FIELD(thread_frame, PyThreadState, current_frame);
#endif
#if MINOR == 10
    FIELD(cframe_previous, CFrame, previous);
#elif MINOR == 11 || MINOR == 12
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(cframe_frame, _PyCFrame, current_frame);
#endif
#if MINOR >= 10 && MINOR <= 12
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(thread_root_cframe, PyThreadState, root_cframe);
#endif
#if MINOR >= 11
    FIELD(thread_native_id, PyThreadState, native_thread_id);
    FIELD(thread_chunk, PyThreadState, datastack_chunk);
    FIELD(thread_chunk_top, PyThreadState, datastack_top);
    FIELD(chunk_previous, _PyStackChunk, previous);
    FIELD(chunk_top, _PyStackChunk, top);
    FIELD(chunk_data, _PyStackChunk, data);
#endif
#if MINOR >= 15
    FIELD(thread_base_frame, PyThreadState, base_frame);
#endif
}

static void frame(void) {
#if MINOR <= 10
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_position, PyFrameObject, f_lasti);
    FIELD(frame_locals, PyFrameObject, f_localsplus);
#if MINOR == 10
    FIELD(frame_state, PyFrameObject, f_stackdepth);
#else
    FIELD(frame_state, PyFrameObject, f_executing);
#endif
#else
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_locals, _PyInterpreterFrame, localsplus);
    FIELD(frame_state, _PyInterpreterFrame, owner);
#if MINOR <= 12
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_position, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_position, _PyInterpreterFrame, instr_ptr);
#endif
#endif
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_copy_index, _PyInterpreterFrame, tlbc_index);
    FIELD(code_copies, PyCodeObject, co_tlbc);
    FIELD(copies_entries, _PyCodeArray, entries);
#endif
}

static void code(void) {
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_flags, PyCodeObject, co_flags);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
#if MINOR <= 9
    FIELD(code_line_table, PyCodeObject, co_lnotab);
#else
    FIELD(code_line_table, PyCodeObject, co_linetable);
#endif
#if MINOR <= 10
    FIELD(code_names, PyCodeObject, co_varnames);
    FIELD(code_cell_names, PyCodeObject, co_cellvars);
    FIELD(code_free_names, PyCodeObject, co_freevars);
#else
    FIELD(code_names, PyCodeObject, co_localsplusnames);
    FIELD(code_kinds, PyCodeObject, co_localspluskinds);
    FIELD(code_qualified_name, PyCodeObject, co_qualname);
    FIELD(code_instructions, PyCodeObject, co_code_adaptive);
    FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
    FIELD(code_local_count, PyCodeObject, co_nlocalsplus);
    FIELD(code_stack_size, PyCodeObject, co_stacksize);
#endif
}

/* Bit fields have no offsetof: set the lowest bit of one, and see where it lands. */
#define STATE_BIT(name, member) do { \
    PyASCIIObject text = {0}; \
    unsigned int bits; \
    text.state.member = 1; \
    memcpy(&bits, &text.state, sizeof bits); \
    VALUE(name, __builtin_ctz(bits)); \
} while (0)

static void objects(void) {
    FIELD(object_type, PyObject, ob_type);
    FIELD(object_size, PyVarObject, ob_size);
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(type_flags, PyTypeObject, tp_flags);
    FIELD(str_length, PyASCIIObject, length);
    FIELD(str_state, PyASCIIObject, state);
    STATE_BIT(str_kind_bit, kind);
    STATE_BIT(str_compact_bit, compact);
    STATE_BIT(str_ascii_bit, ascii);
    VALUE(str_ascii_data, sizeof(PyASCIIObject));
    VALUE(str_compact_data, sizeof(PyCompactUnicodeObject));
    FIELD(str_data_pointer, PyUnicodeObject, data);
    FIELD(bytes_data, PyBytesObject, ob_sval);
#if MINOR <= 11
    FIELD(int_digits, PyLongObject, ob_digit);
#else
    FIELD(int_tag, PyLongObject, long_value.lv_tag);
    FIELD(int_digits, PyLongObject, long_value.ob_digit);
#endif
    FIELD(float_value, PyFloatObject, ob_fval);
    FIELD(tuple_items, PyTupleObject, ob_item);
    FIELD(list_items, PyListObject, ob_item);
    FIELD(set_used, PySetObject, used);
    FIELD(set_mask, PySetObject, mask);
    FIELD(set_table, PySetObject, table);
    FIELD(cell_value, PyCellObject, ob_ref);
    FIELD(module_dict, Module, md_dict);
    FIELD(dict_used, PyDictObject, ma_used);
    FIELD(dict_keys, PyDictObject, ma_keys);
    FIELD(dict_values, PyDictObject, ma_values);
    FIELD(keys_count, Keys, dk_nentries);
    FIELD(keys_indices, Keys, dk_indices);
#if MINOR <= 10
    FIELD(keys_size, Keys, dk_size);
    VALUE(values_items, 0);
#else
    FIELD(keys_log2_index_bytes, Keys, dk_log2_index_bytes);
    FIELD(keys_kind, Keys, dk_kind);
    FIELD(values_items, PyDictValues, values);
#endif
}

/* What it takes to follow a coroutine, a `with` statement and an instance's attributes. */
static void waiting(void) {
    FIELD(type_base, PyTypeObject, tp_base);
    FIELD(type_size, PyTypeObject, tp_basicsize);
    FIELD(type_dict_offset, PyTypeObject, tp_dictoffset);
    FIELD(type_keys, PyHeapTypeObject, ht_cached_keys);
    FIELD(code_used_names, PyCodeObject, co_names);
    FIELD(function_code, PyFunctionObject, func_code);
    FIELD(function_globals, PyFunctionObject, func_globals);
    FIELD(function_defaults, PyFunctionObject, func_defaults);
    FIELD(function_closure, PyFunctionObject, func_closure);
#ifndef Py_GIL_DISABLED
    FIELD(gc_permanent, struct _gc_runtime_state, permanent_generation);
#endif
#if MINOR <= 10
    FIELD(generator_frame, PyGenObject, gi_frame);
    FIELD(frame_globals, PyFrameObject, f_globals);
    FIELD(frame_stack, PyFrameObject, f_valuestack);
    FIELD(frame_blocks, PyFrameObject, f_blockstack);
    FIELD(frame_block_count, PyFrameObject, f_iblock);
#else
    FIELD(generator_frame, PyGenObject, gi_iframe);
    FIELD(generator_state, PyGenObject, gi_frame_state);
    VALUE(generator_executing, FRAME_EXECUTING);
    FIELD(frame_globals, _PyInterpreterFrame, f_globals);
    FIELD(frame_object_frame, PyFrameObject, f_frame);
    FIELD(code_handlers, PyCodeObject, co_exceptiontable);
    VALUE(opcode_with_handler, WITH_EXCEPT_START);
#endif
#if MINOR <= 9
    FIELD(frame_stack_top, PyFrameObject, f_stacktop);
    FIELD(code_bytecode, PyCodeObject, co_code);
    VALUE(opcode_with, SETUP_WITH);
#elif MINOR == 10
    FIELD(frame_stack_top, PyFrameObject, f_stackdepth);
#elif MINOR <= 13
    FIELD(frame_stack_top, _PyInterpreterFrame, stacktop);
#else
    FIELD(frame_stack_top, _PyInterpreterFrame, stackpointer);
#endif
}

/* The large structs change between patch releases. From 3.13 the runtime publishes their offsets: here is where. */
static void published(void) {
#if MINOR >= 13
    FIELD(published.runtime_finalizing, _Py_DebugOffsets, runtime_state.finalizing);
    FIELD(published.runtime_interpreters, _Py_DebugOffsets, runtime_state.interpreters_head);
    FIELD(published.interp_next, _Py_DebugOffsets, interpreter_state.next);
    FIELD(published.interp_threads, _Py_DebugOffsets, interpreter_state.threads_head);
    FIELD(published.interp_sysdict, _Py_DebugOffsets, interpreter_state.sysdict);
    FIELD(published.interp_gil, _Py_DebugOffsets, interpreter_state.ceval_gil);
    FIELD(published.interp_gc, _Py_DebugOffsets, interpreter_state.gc);
    FIELD(published.gc_collecting, _Py_DebugOffsets, gc.collecting);
#endif
}

int main(void) {
    VALUE(minor, MINOR);
#ifdef Py_GIL_DISABLED
    VALUE(free_threaded, 1);
#else
    VALUE(free_threaded, 0);
#endif
    runtime();
    thread();
    frame();
    code();
    objects();
    waiting();
    published();
    return 0;
}
