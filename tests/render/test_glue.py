"""What the short view leaves out of a stack, and its columns."""

import pytest
from msgspec.structs import replace

from segdbg.render.text import render_text
from tests.analysis.builders import ABORT, EXT, SITE, called_from, conclude, crash, libc, native, python, segv, sigabrt


def rows(frames, signal=None):
    text = render_text(conclude(crash(signal or segv(0), [*frames, *called_from()])))
    return text.partition("most recent call first\n")[2].partition("\n\n")[0].splitlines()


def names(frames, signal=None):
    return [row.split()[1] for row in rows(frames, signal)]


@pytest.mark.parametrize(
    "glue",
    [
        ["pybind11::detail::argument_loader<long>::call<void>()", "pybind11::cpp_function::dispatcher(_object*)"],
        ["nanobind::detail::func_create<false>()", "nanobind::detail::nb_func_vectorcall_simple(_object*)"],
        ["codec::__pyfunction_peek", "pyo3::impl_::trampoline::trampoline", "codec::_::__INVENTORY::trampoline"],
        [
            "codec::_::<impl codec::Grid>::__pymethod_at__::{{closure}}",
            *("std::panicking::catch_unwind::do_call", "__rust_try", "std::panicking::try", "std::panic::catch_unwind"),
        ],
        ["__Pyx_PyObject_Call", "__Pyx_CyFunction_Vectorcall_FASTCALL_KEYWORDS"],
    ],
)
def test_glue_is_left_out(glue):
    assert names([native("peek"), *map(native, glue)]) == ["peek", "main"]


def test_glue_that_may_hold_the_users_inlined_code_stays():
    frames = [native("solve", "/lib/libsolver.so"), native("pybind11::invoke"), native("pybind11::dispatcher")]
    assert names(frames) == ["solve", "pybind11::invoke", "main"]


def test_cythons_wrapper_is_left_out_but_not_a_recursion():
    body, wrapper = (native("geo.walk", symbol=f"__pyx_{role}_3geo_1walk") for role in ("pf", "pw"))
    assert names([body, body, wrapper]) == ["geo.walk", "geo.walk", "main"]


@pytest.mark.parametrize(
    ("inside", "first"),
    [
        ([], "abort"),
        (libc("__libc_message", "malloc_printerr", "_int_free", "__libc_free"), "__libc_free"),
        (libc("__assert_fail_base", "__assert_fail"), "__assert_fail"),
        ([native("qAbort"), native(None, offset="0x10"), native("QMessageLogger::fatal")], "QMessageLogger::fatal"),
    ],
)
def test_an_abort_takes_one_line(inside, first):
    assert names([*ABORT, *inside, native("check")], sigabrt()) == [first, "check", "main"]


def test_the_variables_that_the_line_uses_are_the_last_to_be_left_out():
    many = {f"unused{number}": "0" for number in range(20)} | {"index": "99"}
    frame = native("peek", source="return cells[index];", arguments={"cells": "<optimized out>"}, locals=many)
    source, variables = rows([frame])[1:3]
    assert (source.strip(), variables.split()[:3]) == ("return cells[index];", ["index", "=", "99"])


def test_places_start_in_one_column():
    frames = [
        native("f", offset="0x10"),
        native("some::deep::space::AClassWithALongName::and_a_method_with_a_long_name(int)", offset="0x20"),
        native("package._inner_module.AClassWithALongName.its_method", file="/src/inner.pyx", line=4),
        python("run", f"{SITE}/torch/utils/data/_utils/fetch.py"),
    ]
    lines = rows(frames)
    assert len({line.rindex(" ") for line in lines}) == 1 and EXT not in "".join(lines)
    assert ".AClassWithALongName.its_method" in lines[2] and lines[3].endswith("torch/…/fetch.py:3")


def test_the_locals_of_the_frames_nearest_the_crash_are_shown():
    many = {f"name{number}": repr("x" * 60) for number in range(12)}
    frames = [
        replace(python("kernel", f"{SITE}/kiln/ops.py", 3), locals=many | {"rows": "461"}),
        replace(python("step", "/home/me/fit.py", 9), locals={"batch": "Tensor (461, 3) float32"}),
        replace(python("fit", "/home/me/fit.py", 20), locals={"cycle": "300"}),
    ]
    text = "\n".join(rows([native("gelu", EXT), *frames]))
    assert all(each in text for each in ("rows = 461", "batch = Tensor (461, 3)", "cycle = 300"))
