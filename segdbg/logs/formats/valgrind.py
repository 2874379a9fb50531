"""Rules for valgrind's memcheck. Cleaning has taken off the `==pid==` before each line."""

from segdbg.logs.clues import Block, Death, Heading, Shape, Trait
from segdbg.logs.frames_and_signals import HEX, NUMBER, PC
from segdbg.logs.line_rules import NATIVE, Format, Rule

_ADDRESS, _COUNT = rf"Address (?P<address>{HEX}) is ", r"\d[\d,]{0,20}"
_IN_BLOCK = (
    rf"{_ADDRESS}(?P<distance>{_COUNT}) bytes (?P<side>inside|before|after) a (?:recently re-allocated )?"
    rf"block of size (?P<size>{_COUNT}) "
)
_FRAME = (
    rf"{PC}: (?:\(below main\)|(?P<function>.+?))"
    rf"(?: \((?:in (?P<module>[^()]{{1,500}})|(?P<file>[^()]{{1,500}}):(?P<line>{NUMBER}))\))?$"
)
_WHOLE = r".*(?:\(in [^()]+\)|:\d+\)|\?\?\?)$"
_TERMINATING = r"Process terminating with default action of signal \d+ \((?P<signal>SIG\w+)\)"
_FAULT = r"(?P<detail>Access not within mapped region|Bad permissions for mapped region|Non-existent physical address)"

FORMAT = Format(
    [
        # The process lives on after an error, so the stack of the signal that ends it is better.
        Rule(
            r"Invalid (?:read|write) of size \d",
            [Heading(crashed=True, sketch=True, misuse="access")],
            start=r"Invalid (?:read|write|free\()",
            whole="",
            cue="== Invalid ",
        ),
        Rule(r"Invalid free\(\)", [Heading(crashed=True, sketch=True, misuse="invalid-free")]),
        Rule(rf"{_IN_BLOCK}(?P<freed>free)'d", [Block(), Heading(past="freed")]),
        Rule(rf"{_IN_BLOCK}alloc'd", [Block(), Heading(past="allocated")]),
        Rule(_ADDRESS, [Block()], start=r"Address 0x\w+ is ", whole=""),
        Rule(r"Block was alloc'd at", [Heading(past="allocated")], start=r"Block was alloc'd"),
        Rule(_TERMINATING, [Death("valgrind", Trait.STACK_FOLLOWS), Heading(crashed=True)], keep=True),
        Rule(rf"{_FAULT} at address (?P<address>{HEX})", [Death()]),
        Rule(
            rf"at {_FRAME}",
            [NATIVE],
            after=r"Invalid |Address |Block was|Process terminating|.* at address 0x|General P",
        ),
        # Any other stack is of a leak, an uninitialised value or the like, which is no crash.
        Rule(rf"at {_FRAME}", [Heading(unrelated=True), NATIVE]),
        Rule(rf"by {_FRAME}", [NATIVE], in_stack=True, start=r"(?:at|by) 0x[0-9A-F]+: ", whole=_WHOLE),
    ],
    shapes=[Shape(r"Process terminating with|Access not within|Bad permissions for")],
    from_outside=True,
    signs=["Invalid ", "Process terminating", "by 0x"],
)
