"""Rust's strings, vectors and slices. Its own printers come only with its toolchain."""

from typing import Any, Optional, Tuple

import gdb

_TEXTS = ("&str", "&mut str", "alloc::string::String")


def is_text(kind: Any) -> bool:
    return kind.tag in _TEXTS


def items_of(value: Any) -> Optional[Tuple[Any, int]]:
    """A pointer to the first item and their number, if it is one of those."""
    kind = value.type.strip_typedefs()
    tag = kind.tag or ""
    if tag == "alloc::string::String":
        return items_of(value["vec"])
    if tag.startswith("alloc::vec::Vec<"):
        return _first_pointer(value["buf"]).cast(kind.template_argument(0).pointer()), int(value["len"])
    if tag in _TEXTS or tag.startswith(("&[", "&mut [")):
        return value["data_ptr"], int(value["length"])
    return None


def _first_pointer(value: Any) -> Any:
    """The wrappers around a vector's pointer differ from release to release."""
    kind = value.type.strip_typedefs()
    if kind.code == gdb.TYPE_CODE_PTR:
        return value
    inner = (_first_pointer(value[field]) for field in kind.fields()) if kind.code == gdb.TYPE_CODE_STRUCT else ()
    return next((pointer for pointer in inner if pointer is not None), None)
