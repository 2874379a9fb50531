"""Time segdbg's own ELF reader against pyelftools, on the libraries that a job loads.

The job is frozen meanwhile. native/elf/elf_file.py is worth keeping for as long as it is many times faster here.

python benchmarks/elf_reading.py PYTHON "import torch"
"""

import subprocess
import sys
import time
from contextlib import closing

from elftools.elf.elffile import ELFFile

from segdbg.native.elf.elf_file import DT_NEEDED, ElfFile

PRINT_MAPS = "\nprint(open('/proc/self/maps').read())"


def own_headers(path):
    with closing(ElfFile(path)) as file:
        return file.segments, file.build_id, file.dynamic_strings(DT_NEEDED)


def library_headers(path):
    with ELFFile.load_from_path(path) as file:
        notes = [note for section in file.iter_sections("SHT_NOTE") for note in section.iter_notes()]
        needed = [tag.needed for section in file.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags("DT_NEEDED")]
        return list(file.iter_segments()), notes, needed


def own_symbols(path):
    with closing(ElfFile(path)) as file:
        return file.function_names([file.section(".text").address])


def library_symbols(path):
    with ELFFile.load_from_path(path) as file:
        address = file.get_section_by_name(".text")["sh_addr"]
        symbols = (symbol for table in file.iter_sections("SHT_SYMTAB") for symbol in table.iter_symbols())
        return [symbol.name for symbol in symbols if 0 <= address - symbol["st_value"] < symbol["st_size"]]


def symbol_table_size(path):
    with closing(ElfFile(path)) as file:
        table = file.section(".symtab")
        return table.size if table else 0


def milliseconds(read, paths):
    start = time.process_time()
    for path in paths:
        read(path)
    return round(1000 * (time.process_time() - start))


def main(python, code):
    maps = subprocess.check_output([python, "-c", code + PRINT_MAPS], text=True).splitlines()
    libraries = sorted({line[line.index("/") :] for line in maps if " r-xp " in line and "/" in line})
    for what, own, library, paths in (
        (f"headers of {len(libraries)} libraries", own_headers, library_headers, libraries),
        ("the largest symbol table", own_symbols, library_symbols, [max(libraries, key=symbol_table_size)]),
    ):
        print(f"{what}: segdbg {milliseconds(own, paths)} ms, pyelftools {milliseconds(library, paths)} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
