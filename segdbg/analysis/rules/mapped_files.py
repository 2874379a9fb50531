"""A SIGBUS in a memory-mapped file that was cut short or whose disk is full."""

from segdbg.analysis import faults, wording
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.model.causes import CERTAIN, LIKELY, POSSIBLE, Cause
from segdbg.model.environment import MACOS
from segdbg.model.facts import Facts

_LITTLE_SPACE = 1 << 20  # a file system with fewer bytes free counts as full
_ENLARGE_SHM = "Use fewer workers, or give /dev/shm more room. For a container: `docker run --shm-size=8g`"
_FREE_SPACE = "Free some space on that file system, or keep the file on another."
_KEEP_THE_FILE = (
    "Find what shortened or rewrote the file while it was mapped. To replace a file that is in use, write a new one "
    "and rename it over the old."
)


@finds(Cause.TRUNCATED_MAPPING)
def truncated_mapping(facts: Facts) -> Diagnosis | None:
    signal, address = facts.signal, facts.fault_address
    if signal is None or signal.name != "SIGBUS" or faults.was_sent(facts) or signal.code not in ("BUS_ADRERR", None):
        return None
    if facts.environment.os == MACOS:  # it sends SIGBUS for many a bad pointer too
        return None
    mapping = facts.mapping_at(address)
    if address is None or not facts.mappings:
        summary = "a mapped file may have been cut short, or its disk or /dev/shm may be full"
        advice = "Check the files that the job maps, and the free space: `df -h . /dev/shm`"
        return Diagnosis(POSSIBLE, summary, advice=advice)
    if mapping is None or not (mapping.path or "").startswith("/"):
        return None
    name, in_shm = wording.mapping_name(mapping), (mapping.path or "").startswith("/dev/shm/")
    position = address - int(mapping.start, 16) + int(mapping.offset, 16)
    evidence = [f"{wording.access_name(facts)} byte {position} of {mapping.path}"]
    if mapping.file_size is not None and position - position % faults.page_size(facts) >= mapping.file_size:
        summary = f"{name} is shorter than its memory map: it has {mapping.file_size} bytes now"
        return Diagnosis(CERTAIN, summary, evidence, _KEEP_THE_FILE)
    if mapping.free_space is not None and mapping.free_space < _LITTLE_SPACE:
        summary = f"there was no room to store a page of {name}: its file system is full"
        evidence.append(f"{wording.size(mapping.free_space)} free")
        return Diagnosis(LIKELY, summary, evidence, _ENLARGE_SHM if in_shm else _FREE_SPACE)
    summary = (
        f"a page of {name}, which is mapped, could not be had. The file may be cut short, or its disk full or gone"
    )
    return Diagnosis(LIKELY, summary, evidence, _ENLARGE_SHM if in_shm else _KEEP_THE_FILE)
