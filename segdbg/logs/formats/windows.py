"""Rules for what Windows says of a crash: an exit code, or an entry in the Event Viewer."""

import re

from segdbg.logs.clues import Aside, Death, Entry, Heading, Shape, Trait, Words
from segdbg.logs.frames_and_signals import lost
from segdbg.logs.line_rules import NATIVE, Format, Groups, Rule
from segdbg.logs.signal_words import WINDOWS_STATUSES

_WORD = 1 << 32
# Programs print a status in hex, unsigned or signed.
_SPELLINGS = [text for code in WINDOWS_STATUSES for text in (f"{code:x}", f"{code:X}", str(code))]
_SPELLINGS += [str(code - _WORD) for code in WINDOWS_STATUSES if code > _WORD // 2]
_STATUS = rf"(?<![\w-])(?P<code>(?:0[xX])?(?:{'|'.join(_SPELLINGS)}))\b(?: \(0x\w{{8}}\))?"
_SIGNS = [*_SPELLINGS, "Windows fatal"]
_CODE = r"(?i:exit|return|status|exception|ausnahme|code|código|代码|コード|코드|код)"
_DIED = Trait.AFTERWARDS | Trait.WINDOWS
_LATE = Words(follow_up=True, late=True)
_MODULE = r"(?P<module>[^\s,]+\.(?i:dll|pyd|exe))"


def _end_with_a_status(text: str) -> str:
    return text[-600:] if any(sign in text for sign in _SIGNS) else ""


def _with_its_meaning(found: re.Match[str]) -> Groups:
    text = found["code"]
    code = int(text) % _WORD if re.fullmatch(r"-?\d{10}", text) else int(text, 16)
    said = found[0] + ")" * (found[0].count("(") - found[0].count(")"))
    return {"words": f"{said}: Windows status 0x{code:08X}, {WINDOWS_STATUSES[code]}"}


def _fault_offset(found: re.Match[str]) -> Groups:
    return {"offset": f"0x{found['digits']}"}


# The Event Viewer is translated, so its lines are also known by what follows their labels.
EVENT = Format(
    [
        Rule(
            rf"(?:Fault Module Name|Fehlermodulname): {_MODULE}|(?:[^:：]{{3,60}})[:：] ?(?!\S+\.exe,)"
            rf"(?P<named>[^\s,，]+\.(?i:dll|pyd))[,，][^,，]*[:：] ?[\d.]+[,，].*0x",
            [Death("windows event", _DIED)],
            keep=True,
            adjust=lambda found: {"module": found["module"] or found["named"]},
            cue="Faulting module",
        ),
        Rule(
            r"(?:(?:Fault|Exception) [Oo]ffset|\w+offset|错误偏移量?|障害オフセット|Смещение ошибки)[:：] ?"
            r"(?:0x)?(?P<digits>[0-9a-fA-F]{8,16})$",
            [Heading(crashed=True, sketch=True), NATIVE, Entry(lost("Windows logs only the faulting instruction"))],
            adjust=_fault_offset,
            needs="module",
        ),
        Rule(r"[^:：]{3,60}[:：] ?(?P<module>[A-Za-z]:\\.+\.(?i:dll|pyd))$", [Aside()], needs="module"),
    ],
    shapes=[Shape(r"Faulting (?:application|module|process|package)|Exception code: |Fault offset: |Report Id: ")],
    from_outside=True,
    signs=[".dll", ".DLL", ".pyd", ".exe"],
)

EXIT_CODE = Format(
    [
        # faulthandler also tells of exceptions that the process goes on from, so this is no Death.
        Rule(rf"Windows fatal exception: code {_STATUS}", [Words()], anywhere=True, adjust=_with_its_meaning),
        Rule(r"Windows fatal exception: .+", [Words()], anywhere=True),
        Rule(
            rf"(?:(?<!\w)\w{{0,20}}?{_CODE}[^\d]{{0,30}}?|^(?=-\d+$)){_STATUS}",
            [Death("windows", _DIED), _LATE],
            anywhere=True,
            once=True,  # each layer of a launcher repeats it
            cue="0xC0000",
            adjust=_with_its_meaning,
        ),
    ],
    signs=_SIGNS,
    narrow=_end_with_a_status,
)
