"""Time finding the functions of one C++ compile unit: by dwarf_scan.py, and by pyelftools alone.

`--symbols` does this for each unit on the stack. dwarf_scan.py is worth keeping for as long as it is many times faster
here. The line table takes pyelftools about half as long as the entries, which is tolerated.

python benchmarks/debug_info.py [LIBRARY]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing

from segdbg.native.debug_info.dwarf_scan import scan_functions
from segdbg.native.debug_info.dwarf_sections import load_dwarf
from segdbg.native.elf.elf_file import ElfFile

SOURCE = """
#include <regex>
template <class C> bool search(const C *text) { return std::regex_search(text, std::basic_regex<C>(text)); }
bool both(const char *narrow, const wchar_t *wide) { return search(narrow) && search(wide); }
"""


def measure(library):
    with closing(ElfFile(library)) as file:
        info = load_dwarf(file)
    unit = max(info.iter_CUs(), key=lambda unit: unit.size)
    print(f"a unit of {unit.size / 1e6:.1f} MB")
    for what, work in {
        "its first entry, which is read for every unit if there is no .debug_aranges": unit.get_top_DIE,
        "functions by dwarf_scan.py": lambda: scan_functions(unit),
        "functions by pyelftools": lambda: [entry for entry in unit.iter_DIEs() if entry.tag == "DW_TAG_subprogram"],
        "lines by pyelftools": lambda: info.line_program_for_CU(unit).get_entries(),
    }.items():
        start = time.process_time()
        work()
        print(f"{what}: {time.process_time() - start:.3f} s")


def main(library=None):
    with tempfile.TemporaryDirectory() as folder:
        if library is None:
            library = f"{folder}/unit.so"
            command = ["g++", "-g", "-O2", "-shared", "-fPIC", "-o", library, "-x", "c++", "-"]
            subprocess.run(command, input=SOURCE, text=True, check=True)
        measure(library)


if __name__ == "__main__":
    main(*sys.argv[1:])
