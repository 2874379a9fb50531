"""The CPU would not carry an instruction out."""

import re

from segdbg.analysis import faults, wording
from segdbg.analysis.culprit import culprit_frame
from segdbg.model.facts import Facts
from segdbg.model.report import Finding

# The flag in /proc/cpuinfo that an instruction needs, by its mnemonic and operands. The first match that the CPU lacks
# is named, so the list may be general where the instruction set is.
_NEEDS = [
    ("avx512f", r".*(?:%zmm|%k[0-7]|%[xy]mm(?:1[6-9]|[23]\d)|\{1to\d+\}).*|(?:vmovdq[au]\d+|vpternlog[dq]) .*"),
    ("amx_tile", r"(?:tile\w+|tdp\w+|(?:ld|st)tilecfg)\b.*"),
    ("avx512_fp16", r"v(?:add|sub|mul|div|sqrt|min|max|fn?m(?:add|sub)\d+)[ps]h .*"),
    ("avx512_bf16", r"(?:vdpbf16ps|vcvtne2ps2bf16) .*"),
    ("avx512_vnni", r"vpdp(?:busd|wssd)s? .*%zmm.*"),
    ("avx512vbmi", r"vperm(?:[it]2)?b .*"),
    ("xop", r"(?:vprot[bwdq]|vpcmov|vpperm|vfrcz[ps][sd]) .*"),
    ("fma4", r"vfn?m(?:add|sub)[ps][sd] .*"),
    ("3dnow", r"(?:femms|pf(?:add|mul|sub)\w*)\b.*"),
    ("sse4a", r"(?:extrq|insertq) .*"),
    ("avx", r"v\w+ .*%[xy]mm.*|vzero\w+"),
    ("fma", r"vfn?m(?:add|sub)\w*\d{3}[ps][sd] .*"),
    ("avx2", r"vp(?:add|sub|mul|and|x?or|cmp|s[lr][la]|shuf|ack|unpck)\w* .*%ymm.*|(?:vpbroadcast\w|v\w+i128) .*"),
    ("f16c", r"vcvt(?:ph2ps|ps2ph) .*"),
    ("bmi2", r"(?:s[ah][lr]x|mulx|rorx|pdep|pext|bzhi)[lq]? .*"),
    ("bmi1", r"(?:andn|bextr|bls(?:i|r|msk))[lq]? .*"),
    ("adx", r"ad[co]x[lq]? .*"),
    ("sha_ni", r"sha(?:1|256)\w+ .*"),
    ("sse4_2", r"(?:crc32\w?|pcmp[ei]str[im]|pcmpgtq) .*"),
    ("sse4_1", r"(?:pinsr[bdq]|pextr[bdq]|round[ps][sd]|pmov[sz]x\w+|ptest|p?blend\w+|pmulld) .*"),
    ("popcnt", r"popcnt\w? .*"),
]
_REBUILD = "Install a build for this CPU, or compile it on this machine. In a virtual machine, check the CPU model."


def integer_division(facts: Facts) -> Finding | None:
    if facts.signal is None or facts.signal.name != "SIGFPE" or faults.was_sent(facts):
        return None
    divides = faults.mnemonic(facts).removeprefix("i").rstrip("bwlq") == "div"
    if facts.signal.code not in ("FPE_INTDIV", "FPE_INTOVF", None) or (faults.mnemonic(facts) and not divides):
        return None
    divisor = _divisor(facts)
    if divisor == 0:
        summary, advice = "an integer was divided by zero", "Look for an empty input, or a size, step or divisor of 0."
    elif divisor == -1:
        summary = "the most negative integer was divided by -1, and the result does not fit"
        advice = "Keep that value out of the data (it often stands for a missing one), or use a wider type."
    else:
        summary = "an integer was divided by zero, or the most negative integer by -1"
        advice = "Look for an empty input, a size, step or divisor of 0, or the most negative integer in the data."
    return Finding(
        id="integer-division",
        # Floating-point arithmetic gives SIGFPE only in a program that asked for it.
        confidence="certain" if facts.signal.code or divides else "likely",
        summary=summary,
        evidence=wording.instruction_evidence(facts),
        advice=advice,
    )


def illegal_instruction(facts: Facts) -> Finding | None:
    if faults.signal_name(facts) != "SIGILL" or faults.was_sent(facts):
        return None
    evidence = wording.instruction_evidence(facts)
    if faults.is_deliberate_trap(facts):
        # Not the CPU's fault, so no other build will help. With nothing else to go on, it is a check without words.
        return Finding(
            id="failed-check",
            confidence="likely",
            summary="the code stopped itself with a trap instruction: a failed check, or a path that must never run",
            evidence=[*evidence, "every CPU refuses that instruction, so this one is not too old"],
            advice=wording.report_it(facts),
        )
    frame = culprit_frame(facts)
    code = wording.code_name(frame) if frame else "the code"
    if flag := _missing_flag(facts):
        confidence, summary = "certain", f"{code} uses {flag.upper()}, which this CPU does not have"
        evidence.append(f"{facts.environment.cpu or 'the CPU'} lacks the flag {flag}")
    elif facts.signal and facts.signal.instruction and not faults.mnemonic(facts).startswith(("(bad)", ".byte")):
        confidence, summary = "likely", f"this CPU refused an instruction in {code}"
    else:
        confidence = "likely"
        summary = "the CPU refused an instruction: code built for a newer CPU, a deliberate trap, or a jump into data"
    return Finding(id="illegal-instruction", confidence=confidence, summary=summary, evidence=evidence, advice=_REBUILD)


def _missing_flag(facts: Facts) -> str | None:
    flags = facts.environment.cpu_flags
    instruction = f"{faults.mnemonic(facts)} {faults.operands(facts)}".strip()
    needed = (flag for flag, pattern in _NEEDS if re.fullmatch(pattern, instruction))
    return next((flag for flag in needed if flag not in flags), None) if flags else None


def _divisor(facts: Facts) -> int | None:
    """Its signed value, where it was in a 32-bit or 64-bit register."""
    registers = (facts.signal and facts.signal.registers) or {}
    name = faults.operands(facts).removeprefix("%")
    if name in registers:
        value, bits = registers[name], 64
    elif (whole := "r" + name[1:] if name.startswith("e") else name.removesuffix("d")) in registers:
        value, bits = registers[whole], 32
    else:
        return None
    sign = 1 << (bits - 1)
    return (int(value, 16) + sign) % (2 * sign) - sign
