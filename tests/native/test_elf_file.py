"""The ELF reader, on real libraries and on damaged ones."""

import random
import struct
from contextlib import closing

import pytest
from elftools.elf.elffile import ELFFile

from segdbg.capture.gdb.trimming import trimmed_copy
from segdbg.native.elf.elf_file import DT_NEEDED, DT_RPATH, DT_RUNPATH, Elf, ElfFile, build_id_in
from tests.capture.environment.trees import build

BUILD_ID = "c4" * 20
SOURCE = """
extern "C" int imported();
extern "C" int count() { return imported(); }
extern "C" int recount() { return 2; }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    flags = [f"-Wl,--build-id=0x{BUILD_ID}", "-Wl,-rpath,/opt/a:/opt/b"]
    return build(tmp_path_factory.mktemp("elf") / "lib.so", SOURCE, *flags)


def note(owner, kind, data):
    return struct.pack("<III", len(owner), len(data), kind) + owner + data


def test_only_a_note_owned_by_gnu_is_a_build_id():
    probe, real = note(b"stapsdt\0", 3, b"probe..."), note(b"GNU\0", 3, b"\x12\x34\x56\x78")
    assert build_id_in([probe + real]) == build_id_in([probe, real]) == "12345678"
    assert build_id_in([probe]) is None
    assert build_id_in([real[:-1]]) is None


def test_it_agrees_with_pyelftools(library):
    with closing(ElfFile(str(library))) as file, open(library, "rb") as stream:
        other = ELFFile(stream)
        assert [(s.name, s.offset) for s in file.sections] == [(s.name, s["sh_offset"]) for s in other.iter_sections()]
        assert [s.address for s in file.loads] == [s["p_vaddr"] for s in other.iter_segments("PT_LOAD")]
        for name in ("count", "recount"):  # The linker stores the first as the tail of the second.
            (symbol,) = other.get_section_by_name(".dynsym").get_symbol_by_name(name)
            start, size = symbol["st_value"], symbol["st_size"]
            assert file.exported(name) == (start, size)
            assert file.function_at(start + 1) == range(start, start + size)
            assert file.function_names([start + 1]) == {start + 1: [name]}
        assert file.exported("imported") is file.exported("ount") is None
        assert file.build_id == BUILD_ID
        assert "libc.so.6" in file.dynamic_strings(DT_NEEDED)
        assert file.dynamic_strings(DT_RPATH, DT_RUNPATH) == ["/opt/a:/opt/b"]


def test_a_file_cut_before_its_sections_still_has_its_build_id(library):
    start = library.read_bytes()[:2000]
    elf = Elf(lambda offset, size: start[offset : offset + size])
    assert (elf.sections, elf.build_id) == ([], BUILD_ID)


def test_damage_never_raises(library, tmp_path):
    whole, chance = library.read_bytes(), random.Random(1)
    found = set()
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(chance.choice([3, 30, 300])):
            place = chance.choice([chance.randrange(64), chance.randrange(len(data)), -chance.randrange(9, 2000)])
            data[place : place + 4] = chance.choice([b"\xff" * 4, bytes(4), chance.randbytes(4)])
        (tmp_path / "damaged").write_bytes(data[: chance.choice([None, None, chance.randrange(len(data))])])
        with closing(ElfFile(str(tmp_path / "damaged"))) as file:
            symbol = file.exported("count")
            address = symbol.address if symbol else 0x1100
            file.function_at(address)
            file.function_names([address])
            file.dynamic_strings(DT_NEEDED)
            trimmed_copy(file)
            found.add(file.build_id)
    assert {BUILD_ID, None} <= found
