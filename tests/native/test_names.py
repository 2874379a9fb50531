import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.native.symbols import cpp
from segdbg.native.symbols.demangle import language_of, readable_name
from segdbg.native.symbols.shorten import bare_name, inner_scopes, short_name


@pytest.mark.parametrize(
    ("symbol", "name", "language"),
    [
        ("_ZN3geo4Tree4walkEi", "geo::Tree::walk(int)", "C++"),
        ("__ZN3geo4Tree4walkEi", "geo::Tree::walk(int)", "C++"),
        ("_ZN3geo4Tree4walkEi.cold", "geo::Tree::walk(int) [clone .cold]", "C++"),
        ("_Z4walki.constprop.0.lto_priv.1", "walk(int) [clone .constprop.0.lto_priv.1]", "C++"),
        ("_ZSt9terminatev@@GLIBCXX_3.4", "std::terminate()", "C++"),
        ("_Z4walki@plt", "walk(int)@plt", "C++"),
        ("_ZN3geo4Tree", "_ZN3geo4Tree", "C++"),
        ("f", "f", None),
        ("i", "i", None),
        ("_Rank", "_Rank", None),
        ("memcpy@@GLIBC_2.14", "memcpy", None),
        ("walk.cold", "walk.cold", None),
        ("?walk@geo@@YAXH@Z", "?walk@geo@@YAXH@Z", None),
        ("_ZN3geo4walk28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE.llvm.42", "geo::walk::{{closure}}", "Rust"),
        ("_RNvNtCs1234_3geo4tree4walk", "geo::tree::walk", "Rust"),
        ("__RNvNtCs1234_3geo4tree4walk", "geo::tree::walk", "Rust"),
        ("__pyx_pw_3geo_5_core_4Tree_5walk", "geo._core.Tree.walk", "Cython"),
        ("__pyx_pw_3geo_3get_x", "geo.get_x", "Cython"),
        ("__pyx_pf_3geo_4Tree_12walk_all.isra.0", "geo.Tree.walk_all", "Cython"),
        ("__pyx_pw_3geo_4Tree_4size_1__get__", "geo.Tree.size.__get__", "Cython"),
        ("__pyx_fuse_0_1__pyx_f_3geo__sum", "geo._sum", "Cython"),
        ("__pyx_tp_dealloc_3geo_Tree", "geo.Tree.tp_dealloc", "Cython"),
        ("_ZL19__pyx_pw_3geo_1walkP7_objectS0_", "geo.walk", "Cython"),
        ("__pyx_pymod_exec_geo", "__pyx_pymod_exec_geo", "Cython"),
    ],
)
def test_readable_name(symbol, name, language):
    assert readable_name(symbol) == name
    assert language_of(symbol, name) == language


@pytest.mark.parametrize(
    ("function", "language"),
    [("geo::walk(int) const", "C++"), ("geo::walk", None), ("<geo::Tree as Drop>::drop", "Rust"), (None, None)],
)
def test_language_without_a_symbol(function, language):
    assert language_of(None, function) == language


LONG = "std::vector<int, std::allocator<int> >"


@pytest.mark.parametrize(
    ("function", "short", "bare"),
    [
        ("geo::Tree::walk(int) const", "geo::Tree::walk(int)", "geo::Tree::walk"),
        (f"{LONG}& geo::pick<{LONG} >({LONG}&)", "geo::pick<…>(…)", "geo::pick"),
        ("unsigned long geo::size<float>(float)", "geo::size<float>(float)", "geo::size"),
        ("decltype ({parm#1}.f()) geo::call<A>(A)", "geo::call<A>(A)", "geo::call"),
        ("void (anonymous namespace)::f<1>()", "(anonymous namespace)::f<1>()", "(anonymous namespace)::f"),
        ("geo::name[abi:cxx11]() [clone .cold]", "geo::name()", "geo::name"),
        ("geo::A::operator<(geo::A const&)", "geo::A::operator<(geo::A const&)", "geo::A::operator<"),
        ("S& geo::operator<< <int>(S&, int)", "geo::operator<< <int>(S&, int)", "geo::operator<<"),
        ("geo::A::operator->()", "geo::A::operator->()", "geo::A::operator->"),
        ("operator new(unsigned long)", "operator new(unsigned long)", "operator new"),
        ("geo::A::operator bool() const", "geo::A::operator bool()", "geo::A::operator bool"),
        ("f() const::{lambda(int)#2}::operator()(int) const", None, "f::{lambda}::operator()"),
        ("f()::'lambda0'(int)::operator()(int) const", None, "f::{lambda}::operator()"),
        ("non-virtual thunk to geo::A::~A()", "geo::A::~A()", "geo::A::~A"),
        ("walk.constprop.0.cold", "walk.constprop.0.cold", "walk"),
        ("pthread_cond_wait@@GLIBC_2.3.2", None, "pthread_cond_wait"),
        ("geo::walk::h0123456789abcdef", "geo::walk", "geo::walk"),
        ("geo::walk::{closure#1}", None, "geo::walk::{closure}"),
        ("core::ptr::drop_in_place::<fn() -> u8>", None, "core::ptr::drop_in_place"),
        ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", None, "<alloc::vec::Vec as core::ops::Drop>::drop"),
        ("<signal handler called>", "<signal handler called>", "<signal handler called>"),
        ("-[NSApplication run]", "-[NSApplication run]", "-[NSApplication run]"),
    ],
)
def test_shortening(function, short, bare):
    assert bare_name(function) == bare
    assert short is None or short_name(function) == short


def test_a_name_that_doubles_at_each_step_is_left_alone():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    symbol = "_Z1f1AIiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    assert readable_name(symbol[:29]) != symbol[:29]
    assert readable_name(symbol) == symbol


def test_a_system_without_a_cpp_runtime_keeps_the_raw_name(monkeypatch):
    monkeypatch.setattr(cpp, "_RUNTIMES", ["libmissing.so"])
    monkeypatch.setattr(cpp, "_demangler", cpp._demangler.__wrapped__)
    assert cpp.demangle("_Z4walki") is None


@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
def test_what_rustc_writes(tmp_path):
    source = "pub struct Tree(u8);\nimpl Drop for Tree { #[inline(never)] fn drop(&mut self) { self.0 = 0 } }\n"
    (tmp_path / "geo.rs").write_text(source)
    for options in ([], ["-Csymbol-mangling-version=v0"]):
        subprocess.run(["rustc", "--crate-type=lib", "--emit=asm", *options, "geo.rs"], cwd=tmp_path, check=True)
        symbols = re.findall(r'\.globl\s+"?([^"\s]+)', (tmp_path / "geo.s").read_text())
        assert "<geo::Tree as core::ops::drop::Drop>::drop" in map(readable_name, symbols)


@given(st.sampled_from(["", "_Z", "_ZN", "_RN", "__pyx_pw_"]), st.text("ESTI_Nv019ab<>(){}[] :&@.\0é", max_size=60))
def test_any_name_gives_a_name(start, rest):
    name = readable_name(start + rest)
    assert bool(name) == bool(short_name(name)) == bool(bare_name(name)) == bool(start + rest)


@pytest.mark.parametrize(
    ("name", "width", "cut"),
    [
        ("geo::index::Tree::walk", 22, "geo::index::Tree::walk"),
        ("geo::index::Tree::walk", 20, "index::Tree::walk"),
        ("geo::index::Tree::walk", 9, "walk"),
        ("geo::walk_every_leaf", 9, "walk_every_leaf"),
        ("<geo::index::Tree as core::convert::From>::from", 30, "<Tree as From>::from"),
        ("<geo::index::Tree as core::convert::From>::from", 12, "from"),
    ],
)
def test_a_long_name_is_cut_only_between_scopes(name, width, cut):
    assert inner_scopes(name, width) == cut


@pytest.mark.parametrize("symbol", ["__gufunc__._ZL4workPv", "_ZL4workPv._omp_fn.0(void)"])
def test_a_mangled_name_inside_another(symbol):
    assert readable_name(symbol).startswith("work(void*)")
