"""A format that is only a table of rules."""

from segdbg.logs.clean.cleaning import clean
from segdbg.logs.clues import Death, Heading, Shape
from segdbg.logs.line_rules import NATIVE, Format, Rule

TOY = Format(
    [
        Rule(r"worker (?P<pid>\d+)$", keep=True),
        Rule(r"died of (?P<signal>.+)", [Death(form="toy")], keep=True),
        Rule(r"touching (?P<address>\w+)", [Death()]),
        Rule(r"stack$", [Heading(crashed=True)], once=True),
        Rule(r"stack$", [Heading(crashed=False)]),
        Rule(r"(?P<number>\d+)\) (?P<module>\S+)\+(?P<offset>\w+)", [NATIVE], start=r"\d+\) "),
    ]
)


def read(*lines):
    return [clue for _, clue in TOY.read(clean("\n".join(lines)))]


def test_a_signal_is_read_by_name_number_or_description():
    deaths = read("died of SIGBUS", "died of 7", "died of Bus error")
    assert [death.signal.name for death in deaths] == ["SIGBUS"] * 3


def test_kept_groups_go_to_one_crash_only():
    assert [death.process.pid for death in read("worker 41", "died of 11", "died of 6")] == [41, None]


def test_a_detail_counts_only_after_its_signal():
    assert [death.signal.address for death in read("touching 0x8", "died of 11", "touching 0x10")] == [None, "0x10"]


def test_a_rule_that_applies_once_applies_again_in_the_next_crash():
    clues = read("died of 11", "stack", "stack", "died of 6", "stack")
    assert [clue.crashed for clue in clues if isinstance(clue, Heading)] == [True, False, True]


def test_an_offset_is_hex_or_decimal_and_needs_a_known_module():
    entries = read("0) libgeo.so+0x10", "1) libgeo.so+16", "2) ???+16")
    assert [(entry.number, entry.frame.offset) for entry in entries] == [(0, "0x10"), (1, "0x10"), (2, None)]


def test_a_rule_is_its_own_shape():
    assert TOY.all_shapes() == [Shape(r"\d+\) ", TOY.rules[-1].pattern)]
