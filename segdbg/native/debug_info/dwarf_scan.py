"""One quick pass over a compile unit, to find the few entries that pyelftools needs to decode.

pyelftools builds an object for every entry, which is over ten times slower and takes a minute for a large C++ unit.
benchmarks/debug_info.py compares the two.
"""

from typing import NamedTuple

from elftools.dwarf.compileunit import CompileUnit

# A value's size in bytes or, if negative, how to find its end. A block starts with its length, which is a LEB128 or a
# number of 1, 2 or 4 bytes.
_LEB, _STRING, _BLOCK_LEB, _BLOCK_1, _BLOCK_2, _BLOCK_4 = -10, -11, -12, -1, -2, -4
_FORMS = {
    0: "flag_present implicit_const",
    1: "data1 ref1 flag strx1 addrx1",
    2: "data2 ref2 strx2 addrx2",
    3: "strx3 addrx3",
    4: "data4 ref4 ref_sup4 strx4 addrx4",
    8: "data8 ref8 ref_sig8 ref_sup8",
    16: "data16",
    _LEB: "udata sdata ref_udata strx addrx loclistx rnglistx GNU_addr_index GNU_str_index",
    _STRING: "string",
    _BLOCK_LEB: "block exprloc",
    _BLOCK_1: "block1",
    _BLOCK_2: "block2",
    _BLOCK_4: "block4",
}
_SIZES = {form: size for size, forms in _FORMS.items() for form in forms.split()}
_OFFSET_FORMS = "strp line_strp sec_offset ref_addr strp_sup GNU_ref_alt GNU_strp_alt"


class _Shape(NamedTuple):
    """What all entries with one abbreviation code have in common."""

    steps: list[int]
    """The sizes of its values, as in `_FORMS`."""
    has_children: bool
    code_tag: str | None
    """The tag, for a function or an inlined call that has machine code."""


def scan_functions(unit: CompileUnit) -> dict[int, list[tuple[int, int]]]:
    """Maps each function that has code to its inlined calls, as (call, caller). All are offsets of entries."""
    assert unit.dwarfinfo.debug_info_sec
    stream = unit.dwarfinfo.debug_info_sec.stream
    base = stream.seek(unit.cu_die_offset)
    data = stream.read(unit.cu_offset + unit.size - base)
    functions: dict[int, list[tuple[int, int]]] = {}
    shapes: dict[int, _Shape] = {}
    scope = (0, 0)  # the enclosing function, and the innermost call inlined in it
    outer_scopes: list[tuple[int, int]] = []
    position = 0
    while position < len(data):
        offset = base + position
        code, position = _unsigned(data, position)
        if code == 0:
            scope = outer_scopes.pop() if outer_scopes else scope
            continue
        steps, has_children, tag = shapes.get(code) or shapes.setdefault(code, _shape(unit, code))
        for step in steps:
            position = position + step if step >= 0 else _past_value(data, position, step)
        inner = scope
        if tag == "DW_TAG_subprogram":
            functions[offset] = []
            inner = (offset, offset)
        elif tag and scope[0]:
            functions[scope[0]].append((offset, scope[1]))
            inner = (scope[0], offset)
        if has_children:
            outer_scopes.append(scope)
            scope = inner
    return functions


def _shape(unit: CompileUnit, code: int) -> _Shape:
    sizes = _SIZES | dict.fromkeys(_OFFSET_FORMS.split(), unit.dwarf_format() // 8) | {"addr": unit["address_size"]}
    declaration = unit.get_abbrev_table().get_abbrev(code)
    attributes = list(declaration.iter_attr_specs())
    steps = [0]
    for _, form in attributes:
        size = sizes[form.removeprefix("DW_FORM_")]
        if size >= 0 and steps[-1] >= 0:
            steps[-1] += size
        else:
            steps.append(size)
    has_code = any(name in ("DW_AT_low_pc", "DW_AT_ranges") for name, _ in attributes)
    is_function = declaration["tag"] in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine")
    return _Shape(steps, declaration.has_children(), declaration["tag"] if has_code and is_function else None)


def _past_value(data: bytes, position: int, kind: int) -> int:
    if kind == _STRING:
        return data.index(0, position) + 1
    if kind in (_LEB, _BLOCK_LEB):
        number, position = _unsigned(data, position)
        return position if kind == _LEB else position + number
    return position - kind + int.from_bytes(data[position : position - kind], "little")


def _unsigned(data: bytes, position: int) -> tuple[int, int]:
    """A LEB128 number, and the position after it."""
    number = shift = 0
    while (byte := data[position]) & 0x80 and shift < 128:
        number |= (byte & 0x7F) << shift
        shift += 7
        position += 1
    return number | byte << shift, position + 1
