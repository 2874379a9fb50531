"""Where each field is in one build of CPython. layout_probe.c names the C member behind each."""

import functools
from pathlib import Path

import msgspec

from segdbg.native.memory import Memory, read_word

ABSENT = -1
PUBLISHED = "published."


class Layout(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Offsets in bytes, named `struct_field`. Those that only some builds have are ABSENT in the others."""

    minor: int
    free_threaded: int

    runtime_interpreters: int
    runtime_finalizing: int
    runtime_gc: int = ABSENT
    runtime_gil: int = ABSENT
    interp_next: int
    interp_threads: int
    interp_sysdict: int
    interp_gc: int = ABSENT
    interp_gil: int = ABSENT
    interp_exiting: int = ABSENT
    gc_collecting: int
    gil_size: int
    gil_holder: int
    gil_locked: int
    gil_enabled: int = ABSENT

    thread_next: int
    thread_interp: int
    thread_id: int
    thread_native_id: int = ABSENT
    thread_frame: int = ABSENT
    thread_base_frame: int = ABSENT
    thread_cframe: int = ABSENT
    thread_root_cframe: int = ABSENT
    thread_chunk: int = ABSENT
    thread_chunk_top: int = ABSENT
    cframe_previous: int = ABSENT
    cframe_frame: int = ABSENT
    chunk_previous: int = ABSENT
    chunk_top: int = ABSENT
    chunk_data: int = ABSENT

    frame_previous: int
    frame_code: int
    frame_position: int
    frame_state: int
    frame_locals: int
    frame_copy_index: int = ABSENT

    code_name: int
    code_file: int
    code_flags: int
    code_first_line: int
    code_line_table: int
    code_names: int
    code_cell_names: int = ABSENT
    code_free_names: int = ABSENT
    code_kinds: int = ABSENT
    code_qualified_name: int = ABSENT
    code_instructions: int = ABSENT
    code_first_traceable: int = ABSENT
    code_local_count: int = ABSENT
    code_stack_size: int = ABSENT
    code_copies: int = ABSENT
    copies_entries: int = ABSENT

    object_type: int
    object_size: int
    type_name: int
    type_flags: int
    str_length: int
    str_state: int
    str_kind_bit: int
    str_compact_bit: int
    str_ascii_bit: int
    str_ascii_data: int
    str_compact_data: int
    str_data_pointer: int
    bytes_data: int
    int_tag: int = ABSENT
    int_digits: int
    float_value: int
    tuple_items: int
    list_items: int
    set_used: int
    set_mask: int
    set_table: int
    cell_value: int
    module_dict: int
    dict_used: int
    dict_keys: int
    dict_values: int
    keys_count: int
    keys_indices: int
    keys_size: int = ABSENT
    keys_log2_index_bytes: int = ABSENT
    keys_kind: int = ABSENT
    values_items: int

    type_base: int
    type_size: int
    type_dict_offset: int
    type_keys: int
    code_used_names: int
    function_code: int
    function_globals: int
    function_defaults: int
    function_closure: int
    frame_globals: int
    gc_permanent: int = ABSENT
    generator_frame: int
    generator_state: int = ABSENT
    generator_executing: int = ABSENT
    frame_stack: int = ABSENT
    frame_stack_top: int
    frame_blocks: int = ABSENT
    frame_block_count: int = ABSENT
    code_bytecode: int = ABSENT
    opcode_with: int = ABSENT
    frame_object_frame: int = ABSENT
    code_handlers: int = ABSENT
    opcode_with_handler: int = ABSENT


@functools.cache
def known_builds() -> dict[str, dict[str, int]]:
    """The generated offsets of each build, by a name such as `3.14` or `3.14t`."""
    return msgspec.json.decode(Path(__file__).with_name("layouts.json").read_bytes(), type=dict[str, dict[str, int]])


def layout_of(build: str, memory: Memory, runtime: int) -> Layout:
    """The generated offsets, corrected by those that the running interpreter publishes in `_PyRuntime`."""
    generated = known_builds()[build]
    offsets = {name: offset for name, offset in generated.items() if not name.startswith(PUBLISHED)}
    for name in offsets:
        if PUBLISHED + name in generated:
            offsets[name] = read_word(memory, runtime + generated[PUBLISHED + name])
    return msgspec.convert(offsets, Layout)
