"""`--symbols`: a stripped library's frames get their names from debug files."""

import platform
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from segdbg.errors import SegdbgError
from segdbg.model.facts import Facts, Frame, Module, Thread
from segdbg.native.debug_info.debug_files import DebugFiles
from tests.capture.environment.trees import build

BUILD_ID = "ab" * 10
SOURCE = """#line 1 "/src/kernel.cpp"
namespace deep {
inline __attribute__((always_inline)) int load(volatile int *p) {
    return *p;
}
int outer(int *p) {
    return load(p);
}
}
extern "C" __attribute__((noreturn)) void stop();
extern "C" void ends_in_call() {
    stop();
}
extern "C" int neighbour() { return 1; }
"""


def name_frames(facts, folder):
    return DebugFiles(facts, folder).named(facts)


def library_in(folder, *flags, source=SOURCE):
    return build(folder / "lib.so", source, "-O1", "-fcf-protection=none", f"-Wl,--build-id=0x{BUILD_ID}", *flags)


def extent(library, name):
    with open(library, "rb") as stream:
        (symbol,) = ELFFile(stream).get_section_by_name(".dynsym").get_symbol_by_name(name)
    return range(symbol["st_value"], symbol["st_value"] + symbol["st_size"])


def at(offset, **fields):
    return Frame(kind="native", module="/wheel/lib.so", offset=hex(offset), **fields)


def crash(*frames, build_id=BUILD_ID):
    module = Module(path="/wheel/lib.so", build_id=build_id)
    return Facts(kind="crash", modules=[module], threads=[Thread(crashed=True, frames=list(frames))])


def summary(facts):
    return [(frame.function, frame.file, frame.line, frame.inlined) for frame in facts.threads[0].frames]


@pytest.mark.parametrize(
    ("flag", "split"),
    [
        ("-gdwarf-4", []),
        ("-gdwarf-5", ["--remove-section=.debug_aranges"]),
        ("-g", ["--compress-debug-sections=zlib"]),
        ("-g", ["--compress-debug-sections=zlib-gnu"]),
        ("-g", ["--compress-debug-sections=zstd"]),
    ],
)
def test_names_lines_and_inlined_frames(tmp_path, flag, split):
    library = library_in(tmp_path, flag)
    folder = tmp_path / "symbols"
    (folder / "nested").mkdir(parents=True)
    (folder / "notes.txt").write_text("not ELF")
    subprocess.run(["strip", library, "-o", folder / "stripped.so"], check=True)
    if subprocess.run(["objcopy", "--only-keep-debug", *split, library, folder / "nested" / "x"]).returncode:
        pytest.skip("objcopy is too old")
    python = Frame(kind="python", function="f")
    facts = crash(at(extent(library, "_ZN4deep5outerEPi").start), python, at(extent(library, "ends_in_call").stop))
    once = name_frames(facts, folder)
    (load, *rest) = summary(once)
    assert "load" in load[0]
    assert load[1:] == ("/src/kernel.cpp", 3, True)
    assert rest == [
        ("deep::outer(int*)", "/src/kernel.cpp", 6, False),
        ("f", None, None, False),
        ("ends_in_call", "/src/kernel.cpp", 11, False),
    ]
    assert once.gaps == []
    assert name_frames(once, folder) == once


def test_a_symbol_table_alone_names_only_what_is_inside_a_function(tmp_path):
    last = extent(library_in(tmp_path), "neighbour")
    handler = Frame(kind="native", function="<signal handler called>")
    facts = name_frames(crash(at(last.stop), at(last.stop), handler, at(last.start)), tmp_path)
    assert [frame.symbol for frame in facts.threads[0].frames] == [None, "neighbour", None, "neighbour"]


def test_another_builds_file_is_not_used_and_a_gap_says_so(tmp_path):
    facts = crash(at(extent(library_in(tmp_path, "-g"), "neighbour").start), build_id="cd" * 10)
    twice = name_frames(name_frames(facts, tmp_path), tmp_path)
    assert twice.threads == facts.threads
    (gap,) = twice.gaps
    assert "build id" in gap.why


def test_a_stripped_or_damaged_match_gives_a_gap(tmp_path):
    library = library_in(tmp_path, "-g")
    facts = crash(at(extent(library, "neighbour").start))
    (tmp_path / "junk").write_bytes(b"\x07" * 50)
    subprocess.run(["objcopy", f"--update-section=.debug_info={tmp_path / 'junk'}", library], check=True)
    damaged = name_frames(facts, tmp_path)
    assert damaged.threads[0].frames[0].symbol == "neighbour"
    assert "could not be read" in damaged.gaps[0].why
    subprocess.run(["strip", library], check=True)
    assert "stripped" in name_frames(facts, tmp_path).gaps[0].why


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(SegdbgError, match="does not exist"):
        name_frames(crash(), tmp_path / "none")


def test_lines_agree_with_gdb_throughout_a_library(tmp_path):
    source = "#include <map>\nint count(int n) { std::map<int, int> m; while (n--) m[n]++; return m[1]; }"
    library = library_in(tmp_path, "-g", "-O0", source=source)
    with open(library, "rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()
        functions = [each for each in symbols if each["st_size"] and each["st_info"]["type"] == "STT_FUNC"]
    addresses = [each["st_value"] + each["st_size"] // 2 for each in functions]
    commands = [f"-ex=python print(gdb.find_pc_line({address}).line)" for address in addresses]
    expected = subprocess.check_output(["gdb", "-batch", "-nx", *commands, library], text=True).split()
    threads = [Thread(frames=[at(address)]) for address in addresses]
    facts = name_frames(Facts(kind="crash", modules=crash().modules, threads=threads), tmp_path)
    assert len(set(expected)) > 20
    assert [str(thread.frames[0].line) for thread in facts.threads] == expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs a compiler with -m32")
@pytest.mark.parametrize("compression", ["-gz=none", "-gz=zlib"])
def test_a_32_bit_file(tmp_path, compression):
    library = library_in(tmp_path, "-m32", "-nostdlib", "-g", compression)
    facts = name_frames(crash(at(extent(library, "neighbour").start)), tmp_path)
    assert summary(facts) == [("neighbour", "/src/kernel.cpp", 13, False)]
