"""The last defence: text that looks random is hidden, unless it is a kind of evidence. It takes linear time."""

import re
from collections.abc import Container, Iterator
from itertools import groupby

from segdbg.model.report import Report
from segdbg.model.strings import strings_in
from segdbg.share.redact.randomness import randomness
from segdbg.share.redact.spans import Found

_SHORTEST = 8
_SHORTEST_IN_ONE_CASE = 12
_FEWEST_DISTINCT = 6
_RANDOM_ENOUGH = 4  # bits, so the odds are 16 to 1

_HEX = "[0-9a-fA-F]"
# What looks random and is evidence. It is taken out first, and the rest is searched.
_EVIDENCE = re.compile(
    "|".join(
        (
            rf"\b0x{_HEX}{{1,16}}(?![A-Za-z0-9])|\b(?:0000|ffff|FFFF){_HEX}{{12}}\b",  # addresses
            rf"\b(?i:[re][a-ds][xip]|[re][bi]p|[rx]\d\d?) ?[:= ] ?{_HEX}{{16}}\b",  # registers
            r"(?<![\w+/-])_{1,2}(?:Z(?:[NLZ]|S[ta]|T[VISCTHWhv]|G[VRT]|[a-z]{2}|\d)|R[NI]|pyx_)[\w.$]+",  # mangled
            r"\b(?:[PK]{0,2}N(?:St|\d{1,2}[a-z_])\w{1,2000}E|St\d{1,2}[a-z_]\w+)\b",  # mangled types
            rf"::h{_HEX}{{16}}\b|(?<=[a-z])\[{_HEX}{{16}}\]",  # Rust's hashes
            r"\bPyInit_\w+",
            r"\b(?:(?:py|np|cuda|cpu|gpu)_?\d{0,4}_?){0,3}h[0-9a-f]{7}_\d+\b",  # conda's builds
            # Build ids, commits and checksums, told by the word before them.
            r"(?:(?<![A-Za-z])(?i:build[ _-]?id|(?:commits?|git)(?:[ _-]?(?:id|hash))?|rev(?:ision)?|version"
            r"|sha-?\d{0,3}(?:sum)?|md5(?:sum)?|checksum|digest)[\"']?[ :=/@(\"']{1,4}"
            rf"|/(?:blob|tree|archive|snapshots|rustc|\.build-id/\w\w|packages/\w\w/\w\w)/|\d\+[a-z]{{0,3}}\.?){_HEX}{{7,128}}\b",
            rf"\b(?:GPU|MIG)-{_HEX}{{8}}-[\w-]{{27}}|<{_HEX}{{8}}-[\w-]{{27}}>",  # a GPU's id, and macOS's build id
            # Hosts.
            r"(?<![\w.-])(?:[a-z0-9-]{1,63}\.){1,8}(?:com|org|net|io|dev|edu|gov|cloud|internal|local)\b(?![.-]\w)",
            r"(?<![\w.+-])[\w.+-]{1,200}\.(?:so(?:\.\d+)*|dylib|dll|pyd|whl|conda)\b",  # libraries and packages
            # Files on this machine. The path of a request also starts with a slash, but not with these folders.
            r"(?<![\w.+/:%-])(?:file://|~|/(?:tmp|usr|opt|nix|gnu|lib\d*|proc|sys|dev/shm|var|home|root|Users)(?=/))/[\w.+/-]+",
            r"(?<![\w.+/:%-])[\w.+/-]{0,500}/(?:site-packages/[\w.+/-]*|[\w.+-]{1,200}\.(?:py[xc]?|so|[ch](?:pp)?|cc|cu|rs)\b)",
            r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|[nrt])|%[0-9A-F]{2}",  # an escape is no part of the word after it
        )
    ),
    re.ASCII,
)
_WORD = re.compile(rf"[\w+/-]{{{_SHORTEST},}}={{0,2}}", re.ASCII)
_NAME = re.compile(r"[\w+-]+")
_FOLDER = re.compile(r"[^/]+")
_PLAIN_FOLDER = re.compile(r"[a-z_-]+(?:\d[\d_-]*)?|\d+|[A-Z][a-z]{3,}")
_SEPARATOR = re.compile(r"[_+/=-]")
# A key in hex, which may have a short prefix. One of under 64 bits is more likely a version's or a file's hash.
_HEX_KEY = re.compile(rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}|(?<!{_HEX})(?=\d*[a-fA-F]){_HEX}{{16}}")
_SHORT_HASH = re.compile(r"[a-z]{0,3}[0-9a-f]+|[0-9A-F]+")
_IN_GROUPS = re.compile(r"(?:[A-Za-z0-9]{4}-){3,}[A-Za-z0-9]{4}|(?:[A-Za-z0-9]{5}-){2,}[A-Za-z0-9]{5}")
# A password with punctuation: a word that has a symbol which paths and names lack.
_UNQUOTED = re.compile(r"[^\s'\"`]{10,}")
_RARE_SYMBOL = re.compile(r"[!#$%&*?@^~|;\\]")
_LABEL = re.compile(r"(?<![A-Za-z0-9])[a-z_]{3,40}[=:]|[?&][a-z]{1,2}=|@+[A-Z]\w{1,12}_[\d.]+")


def evidence_words(report: Report) -> set[str]:
    """The words in the names of its code and libraries. They stay, wherever else they are quoted."""
    frames = [[frame.function, frame.symbol, frame.module, frame.file] for frame in report.all_frames]
    modules = [[module.path, module.build_id, module.package, module.version] for module in report.modules]
    environment, files = report.environment, [mapping.path for mapping in report.mappings]
    named = [frames, modules, files, report.bindings, environment.packages, environment.kernel, report.signature]
    text = " ".join(set(strings_in(named)))
    return set(_NAME.findall(f"{text} {_blanked(_EVIDENCE, text)}"))


def find_random(text: str, evidence: Container[str]) -> Iterator[Found]:
    """`evidence` holds words that are known to be no secret."""
    text = _blanked(_EVIDENCE, text)
    for word in _WORD.finditer(text):
        # A slash parts the folders of a path, but it is also a letter of base64.
        folders = _FOLDER.finditer(text, *word.span())
        for is_plain, group in groupby(folders, lambda folder: folder[0] in evidence or _is_plain(folder[0])):
            run = list(group)
            start, end = run[0].start(), run[-1].end()
            if not is_plain and _is_random(text[start:end]):
                yield Found(start, end, "random text")
    for word in _UNQUOTED.finditer(_blanked(_LABEL, text)):
        if _RARE_SYMBOL.search(word[0]) and not all(name in evidence for name in _NAME.findall(word[0])):
            letters = re.sub(r"[^A-Za-z0-9]", "", word[0])
            if _has_both_cases(letters) and _is_random(letters):
                yield Found(*word.span(), "random text")


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: " " * len(found[0]), text)


def _is_plain(folder: str) -> bool:
    return bool(_PLAIN_FOLDER.fullmatch(folder)) and not _is_random(folder)


def _is_random(word: str) -> bool:
    if len(set(word)) < _FEWEST_DISTINCT:
        return False
    if _HEX_KEY.search(word):
        return True
    # Generators that use separators use both cases too, or write groups of one length.
    candidates = [*_SEPARATOR.split(word), *(groups.replace("-", "") for groups in _IN_GROUPS.findall(word))]
    if _has_both_cases(word):
        candidates.append(word.rstrip("="))
    return any(
        len(each) >= (_SHORTEST if _has_both_cases(each) else _SHORTEST_IN_ONE_CASE)
        and not _SHORT_HASH.fullmatch(each)
        and randomness(each) > _RANDOM_ENOUGH
        for each in candidates
    )


def _has_both_cases(word: str) -> bool:
    return word not in (word.lower(), word.upper())
