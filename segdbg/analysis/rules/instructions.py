"""The CPU would not carry an instruction out."""

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame
from segdbg.analysis.diagnosis import Diagnosis, finds
from segdbg.model.causes import CERTAIN, LIKELY, Cause
from segdbg.model.facts import Facts

_REBUILD = "Install a build for this CPU, or compile it on this machine. In a virtual machine, check the CPU model."


@finds(Cause.INTEGER_DIVISION)
def integer_division(facts: Facts) -> Diagnosis | None:
    if facts.signal is None or facts.signal.name != "SIGFPE" or faults.was_sent(facts):
        return None
    instruction = faults.instruction(facts)
    if facts.signal.code not in ("FPE_INTDIV", "FPE_INTOVF", None) or (instruction.text and not instruction.divides):
        return None
    divisor = faults.cpu(facts).divisor(instruction, faults.registers(facts))
    if divisor == 0:
        summary, advice = "an integer was divided by zero", "Look for an empty input, or a size, step or divisor of 0."
    elif divisor == -1:
        summary = "the most negative integer was divided by -1, and the result does not fit"
        advice = "Keep that value out of the data (it often stands for a missing one), or use a wider type."
    else:
        summary = "an integer was divided by zero, or the result did not fit, as for the most negative one by -1"
        advice = "Look for an empty input, a size, step or divisor of 0, or the most negative integer in the data."
    # Floating-point arithmetic gives SIGFPE only in a program that asked for it.
    confidence = CERTAIN if facts.signal.code or instruction.divides else LIKELY
    return Diagnosis(confidence, summary, wording.instruction_evidence(facts), advice)


@finds(Cause.ILLEGAL_INSTRUCTION)
def illegal_instruction(facts: Facts) -> Diagnosis | None:
    if faults.signal_name(facts) != "SIGILL" or faults.was_sent(facts) or faults.is_deliberate_trap(facts):
        return None
    if faults.failed_signature_check(facts):
        return None
    evidence = wording.instruction_evidence(facts)
    frame = culprit_frame(facts)
    code = wording.code_name(frame) if frame else "the code"
    instruction, flags = faults.instruction(facts), facts.environment.cpu_flags
    if flags and (flag := faults.cpu(facts).missing_feature(instruction, flags)):
        confidence, summary = CERTAIN, f"{code} uses {flag.upper()}, which this CPU does not have"
        evidence.append(f"{facts.environment.cpu or 'the CPU'} lacks the flag {flag}")
    elif instruction.text and instruction.is_valid:
        confidence, summary = LIKELY, f"this CPU refused an instruction in {code}"
    else:
        confidence = LIKELY
        summary = "the CPU refused an instruction. It may be code for a newer CPU, a trap, or a jump into data"
    return Diagnosis(confidence, summary, evidence, _REBUILD)
