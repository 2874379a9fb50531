"""A read or a write through a bad pointer."""

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.analysis.pointer_contents import what_it_holds
from segdbg.frames.stacks import crashed_call
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause, Confidence
from segdbg.model.facts import Facts, Mapping
from segdbg.native.memory import ADDRESS_SPACE, SMALLEST_PAGE

_32_BITS = 1 << 32
# The chance of a match by accident below which a truncated pointer is likely: alone, and for an int from ctypes.
_SMALL_CHANCE, _SMALL_CHANCE_WITH_CTYPES = 0.02, 0.5
_ELF_HEADER_SIZE = 64
_REASONS = "memory that was freed, an index out of range, or a damaged pointer"
_REASONS_NEAR_NULL = "a number taken for a pointer, a damaged pointer, or the address of a field of a NULL object"
# Packages that compile code at run time without checking indices, and the setting that turns the checks on.
_BOUNDS_CHECKS = {"numba": "NUMBA_BOUNDSCHECK=1"}


@finds(Cause.NULL_DEREFERENCE)
def null_dereference(facts: Facts) -> Diagnosis | None:
    address = facts.fault_address
    if address is None or facts.signal is None or not faults.is_data_fault(facts) or faults.is_protection_fault(facts):
        return None
    if not _is_near_null(address) or _small_pointer(facts):
        return None
    if address < faults.FIRST_PAGES:
        field = f", a field or element {address} bytes in" if address else ""
        confidence = CERTAIN if address == 0 or set(_pointers(facts)) == {0} else LIKELY
    else:
        field, confidence = f", {ADDRESS_SPACE - address} bytes before NULL", LIKELY
    if facts.signal.code is None:
        # Without the code, 0 may be what the kernel shows for an address that it does not know.
        confidence = LIKELY if address or facts.signal.access else POSSIBLE
    summary = f"a NULL pointer was used: {wording.access_name(facts)} {address:#x}{field}"
    return Diagnosis(confidence, summary, wording.instruction_evidence(facts), wording.report_it(facts))


@finds(Cause.TRUNCATED_POINTER)
def truncated_pointer(facts: Facts) -> Diagnosis | None:
    address = facts.fault_address
    if address is None or not faults.is_data_fault(facts) or facts.mapping_at(address):
        return None
    if address >> 32 not in (0, _32_BITS - 1) or not faults.FIRST_PAGES <= address < ADDRESS_SPACE - faults.FIRST_PAGES:
        return None
    live = [mapping for mapping in facts.mappings if mapping.readable and int(mapping.start, 16) >= _32_BITS]
    matches = [(mapping, whole) for mapping in live if (whole := _with_top_bits_of(mapping, address))]
    if not matches:
        return None
    mapping, whole = min(matches, key=lambda match: (match[0].path != "[heap]", _length(match[0])))
    through_ctypes = faults.came_through_ctypes(facts)
    # Any number's low bits match some mapping, if enough is mapped.
    chance = sum(map(_length, live)) / _32_BITS
    # An int widens to 64 bits by its sign, so the top 33 bits are all alike.
    was_an_int = (address >> 31) in (0, 2 * _32_BITS - 1)
    fits_ctypes = through_ctypes and was_an_int and (chance < _SMALL_CHANCE_WITH_CTYPES or mapping.path == "[heap]")
    confidence = LIKELY if chance < _SMALL_CHANCE or fits_ctypes else POSSIBLE
    summary = f"a 64-bit pointer was cut to 32 bits: {address:#x} is the low half of {whole:#x}"
    evidence = [
        f"nothing is mapped at {address:#x}, while {whole:#x} is in {wording.mapping_name(mapping)}",
        *(["the call came through ctypes, which takes an undeclared value for a C int"] if through_ctypes else []),
    ]
    advice = (
        "Declare the function that returns the pointer and those that take it: "
        "`lib.make.restype = ctypes.c_void_p` and `lib.use.argtypes = [ctypes.c_void_p]`"
        if through_ctypes
        else "Look for a pointer that is kept in an int, or a C function that is called without its prototype."
    )
    return Diagnosis(confidence, summary, evidence, advice)


@finds(Cause.WRITE_TO_READ_ONLY)
def write_to_read_only(facts: Facts) -> Diagnosis | None:
    address, mapping = facts.fault_address, facts.mapping_at(facts.fault_address)
    if address is None or mapping is None or mapping.writable or _is_inaccessible(mapping):
        return None
    if not faults.is_data_fault(facts) or faults.is_protection_fault(facts):
        return None
    if facts.signal and (facts.signal.access == "read" or facts.signal.code not in (None, "SEGV_ACCERR")):
        return None
    if not mapping.readable and not (mapping.path and facts.signal and facts.signal.code):
        return None
    if facts.module_at(mapping.path) is None:
        advice = 'Copy the data before changing it, or map it writable (for np.memmap, mode "r+" or "c").'
    elif address - int(mapping.start, 16) < _ELF_HEADER_SIZE and mapping.offset == "0x0":
        advice = "That is a library's very first bytes, so a write probably ran past the end of the memory before it. "
        advice += wording.find_the_bad_write(facts)
    else:
        advice = "That is a library's code or constants, such as a string literal. " + wording.report_it(facts)
    confidence = CERTAIN if mapping.readable else LIKELY
    summary = f"a write to {address:#x}, in {wording.mapping_name(mapping)}, which is mapped read-only"
    evidence = [f"{mapping.path or 'the memory'} is mapped at {mapping.start}, and refused the write"]
    return Diagnosis(confidence, summary, evidence, advice)


@finds(Cause.MISALIGNED_ACCESS)
def misaligned_access(facts: Facts) -> Diagnosis | None:
    address, instruction = facts.fault_address, faults.instruction(facts)
    alignment, is_told = instruction.alignment, faults.is_alignment_fault(facts) and faults.is_data_fault(facts)
    is_mapped = facts.mapping_at(address) is not None
    if address and alignment and address % alignment and is_mapped and (is_told or faults.is_protection_fault(facts)):
        summary = f"{instruction.mnemonic} needs an address that is a multiple of {alignment}, and got {address:#x}"
    elif is_told and (is_mapped or not facts.mappings):
        summary = "the CPU refused an address that is not aligned as the instruction needs"
    else:
        return None
    evidence = [*(["the memory there is mapped"] if is_mapped else []), *wording.instruction_evidence(facts)]
    advice = "If the data is a view into a buffer or a file, pass a fresh copy. " + wording.report_it(facts)
    return Diagnosis(CERTAIN if is_mapped else LIKELY, summary, evidence, advice)


@finds(Cause.WILD_ADDRESS)
def wild_address(facts: Facts) -> Diagnosis | None:
    if not faults.is_data_fault(facts):
        return None
    found = _invalid_address(facts) if faults.is_protection_fault(facts) else _unmapped_address(facts)
    if found is None:
        return None
    confidence, what = found
    reasons = _REASONS_NEAR_NULL if _small_pointer(facts) else _REASONS
    summary = f"{what}. {what_it_holds(facts) or f'It may be {reasons}'}"
    evidence = [*_just_past_a_mapping(facts), *wording.instruction_evidence(facts)]
    return Diagnosis(confidence, summary, evidence, _find_the_wild_pointer(facts))


def _find_the_wild_pointer(facts: Facts) -> str:
    if faults.is_straight_from_ctypes(facts):
        command = f"segdbg run --guard-all -- {wording.job_command(facts)}"
        can_guard = not facts.guard and facts.environment.libc != "musl"
        return wording.report_it(facts) + (f" To see who freed it: `{command}`" if can_guard else "")
    frame = culprit_frame(facts)
    if frame and frame.module is None:  # code that was compiled at run time is in no file
        for package, setting in _BOUNDS_CHECKS.items():
            if any(f"/{package}/" in (each.module or "") for each in crashed_call(facts)):
                return f"{package} does not check indices unless asked: `{setting} {wording.job_command(facts)}`"
    check = "Check the indices and sizes passed here, and that buffers outlive their use. "
    return wording.way_around(facts) + check + wording.find_the_bad_write(facts)


def _invalid_address(facts: Facts) -> tuple[Confidence, str] | None:
    address = facts.fault_address
    if faults.is_deliberate_trap(facts):
        return None
    if not address:
        return POSSIBLE, "the CPU refused an address, which the kernel does not report"
    if faults.cpu(facts).is_valid_address(address) and facts.mapping_at(address):
        return None
    return CERTAIN, f"{wording.access_name(facts)} {address:#x}, which is not a valid address"


def _unmapped_address(facts: Facts) -> tuple[Confidence, str] | None:
    address, code = facts.fault_address, facts.signal.code if facts.signal else None
    if address is None:
        return None
    access = f"{wording.access_name(facts)} {address:#x}"
    if _is_near_null(address):
        pointer = _small_pointer(facts)
        return (CERTAIN, f"{access}, through the invalid pointer {pointer:#x}") if pointer else None
    mapping = facts.mapping_at(address)
    if mapping and (_is_inaccessible(mapping) or faults.hit_guard_region(facts)):
        return LIKELY, f"{access}, in a guard page or reserved memory"
    if mapping or code == "SEGV_ACCERR":
        return None
    if facts.mappings:
        return CERTAIN, f"{access}, where nothing is mapped"
    # Without the memory map, the address may be a stack's end, or the pid and uid of a signal's sender.
    cpu = faults.cpu(facts)
    is_high = address >= cpu.high_memory or not cpu.is_supported  # other CPUs keep their stacks elsewhere
    may_be_stack = is_high and cpu.is_valid_address(address) and faults.stack_pointer(facts) is None
    known = code == "SEGV_MAPERR" and not may_be_stack
    return (LIKELY, f"{access}, where nothing is mapped") if known else (POSSIBLE, f"{access} failed")


def _is_near_null(address: int) -> bool:
    return not faults.FIRST_PAGES <= address < ADDRESS_SPACE - SMALLEST_PAGE


def _pointers(facts: Facts) -> list[int]:
    return faults.cpu(facts).pointers_to(facts.fault_address or 0, faults.instruction(facts), faults.registers(facts))


def _small_pointer(facts: Facts) -> int | None:
    """The pointer behind an address near 0, if the registers show that it was not NULL."""
    address, pointers = facts.fault_address, _pointers(facts)
    return pointers[0] if address and _is_near_null(address) and pointers and all(pointers) else None


def _just_past_a_mapping(facts: Facts) -> list[str]:
    address = facts.fault_address or 0
    before = facts.mapping_at(address - address % faults.page_size(facts) - 1)
    if before is None or not before.readable or facts.module_at(before.path):
        return []
    return [f"it is just past the end of {wording.mapping_name(before)}, at {before.end}"]


def _is_inaccessible(mapping: Mapping) -> bool:
    """A core may leave a mapping out, and then its permissions are `???`: unknown, not none."""
    return mapping.permissions.startswith("-")


def _with_top_bits_of(mapping: Mapping, address: int) -> int | None:
    start = int(mapping.start, 16)
    whole = start + (address - start) % _32_BITS
    return whole if mapping.holds(whole) else None


def _length(mapping: Mapping) -> int:
    return int(mapping.end, 16) - int(mapping.start, 16)
