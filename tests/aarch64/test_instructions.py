import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.model.stop import Context, Fault
from segdbg.native.arch.aarch64 import CPU
from segdbg.native.arch.cpu import EINTR, ERESTARTSYS, SystemCall
from segdbg.native.memory import Region
from tests.native.test_x86_64 import Bytes

REGISTERS = dict.fromkeys(CPU.general_registers, 0) | {"x0": 0x1000, "x1": 0x20, "x2": 0xFFFFFFFF, "sp": 0x7000}
NOP, SVC, RET, BL = 0xD503201F, 0xD4000001, 0xD65F03C0, 0x94000000


def code(*instructions):
    return struct.pack(f"<{len(instructions)}I", *instructions)


@pytest.mark.parametrize(
    ("text", "address", "kind", "pointers"),
    [
        ("ldr x1, [x0, #8]", 0x1008, "read", [0x1000]),
        ("ldur w1, [x0, #-4]", 0xFFC, "read", [0x1000]),
        ("stp x29, x30, [sp, #-224]!", 0x6F20, "write", [0x7000]),
        ("ldp q0, q1, [x0], #32", 0x1010, "read", [0x1000]),
        ("strb w3, [x0, x1]", 0x1020, "write", [0x1000, 0x20]),
        ("ldr d0, [x0, x1, lsl #3]", 0x1100, "read", [0x1000]),
        ("ldr w0, [x0, w2, sxtw #2]", 0xFFC, "read", [0x1000]),
        ("ldaddal x1, x1, [x0]", 0x1000, "write", [0x1000]),
        ("ldaxr x1, [x0]", 0x1000, "read", [0x1000]),
        ("ld1 {v0.s}[1], [x0]", 0x1000, "read", [0x1000]),
        ("st1b {z0.b}, p0, [x0, #-2, mul vl]", 0xF80, "write", [0x1000]),
        ("ld1w {z0.s}, p0/z, [x0, z1.s, uxtw #2]", 0x9000, "read", []),
        ("ldaddal w0, w0, [x1]", 0x20, "write", []),
        ("dc zva, x0", 0x1000, "write", [0x1000]),
        ("dc cvau, x0", 0x1000, "read", [0x1000]),
        ("cpyfm [x0]!, [x1]!, x2!", 0x20, "read", [0x20]),
        ("cpyfm [x0]!, [x1]!, x2!", 0x1000, "write", [0x1000]),
        ("mov x0, #0x8 // #8", 0x1000, None, []),
    ],
)
def test_what_an_instruction_touches(text, address, kind, pointers):
    fault = Fault(1, Context(0, 0x7000, REGISTERS), 11, 1, address)
    assert CPU.failed_access(fault, text, 4, Bytes(b"")) == (address, kind)
    assert CPU.pointers_to(address, CPU.decode(text), REGISTERS) == pointers


@given(st.text("ldrstpcaxw012[]#,!- sulv"), st.integers(0, 2**64 - 1))
def test_no_instruction_raises(text, address):
    found, _ = CPU.failed_access(Fault(1, Context(0, 0, REGISTERS), 11, 1, address), text, 4, Bytes(b""))
    assert 0 <= found < 2**64


@pytest.mark.parametrize(
    ("text", "alignment"),
    [
        ("ldaddal x0, x0, [x1]", 8),
        ("swph w0, w0, [x1]", 2),
        ("caspal x0, x1, x2, x3, [x4]", 16),
        ("stlxr w2, x0, [x1]", 8),
        ("ldar w0, [x1]", 4),
        ("ldaxp x0, x1, [x2]", 16),
        ("ldr x0, [x1]", None),
        ("stp x0, x1, [x2]", None),
    ],
)
def test_only_atomics_need_alignment(text, alignment):
    assert CPU.decode(text).alignment == alignment


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("ptrue p0.b", "sve"),
        ("cntb x3", "sve"),
        ("ldaddal x0, x0, [x1]", "atomics"),
        ("sdot v0.4s, v1.16b, v2.16b", "asimddp"),
        ("fadd v0.8h, v1.8h, v2.8h", "asimdhp"),
        ("fcvt s0, h1", None),
        ("bl 0x1000 <p1>", None),
        ("add x0, x0, #0x1", None),
    ],
)
def test_what_the_oldest_cpu_lacks(text, flag):
    assert CPU.missing_feature(CPU.decode(text), ["fp", "asimd"]) == flag


@pytest.mark.parametrize(
    ("pc", "x0", "result"), [(4, 3, -ERESTARTSYS), (8, 2**64 - EINTR, -EINTR), (8, 100, 100), (0, 3, None)]
)
def test_a_system_call_is_told_by_the_code(pc, x0, result):
    call = CPU.system_call(Context(pc, 0, REGISTERS | {"x8": 63, "x0": x0}), Bytes(code(NOP, SVC, RET)))
    assert (call and (call.name, call.result)) == (result and ("read", result))


def test_a_call_is_made_again_from_its_svc():
    again = CPU.before_call(Context(8, 0, REGISTERS), SystemCall("write", (5, 0x100, 9), 4))
    assert [again.registers[name] for name in ("pc", "x8", "x0", "x1", "x2")] == [4, 64, 5, 0x100, 9]


def test_only_a_return_address_loses_its_signature():
    signature, regions = 0x55 << 48, [Region(0, 1 << 48, "r-xp", 0, "")]
    memory = Bytes(code(BL, RET) + struct.pack("<2Q", signature | 4, signature | 8))
    _, view = CPU.view_for_gdb({}, memory, regions)
    assert struct.unpack("<2Q", view.read(8, 16)) == (4, signature | 8) and view.read(14, 1) == b"\0"


def test_the_addresses_that_a_function_uses():
    adrp_x0, add_x0, adrp_x16, ldr_x17 = 0xB0000000, 0x91004000, 0xD0000010, 0xF9400E11  # a page, and two, ahead
    memory = Bytes(code(adrp_x0, add_x0, BL | 2, RET, adrp_x16, ldr_x17, 0xD61F0220))
    assert CPU.loaded_addresses(memory, range(16)) == [0x1010]
    assert CPU.called_slots(memory, range(16)) == [0x2018]


def test_code_is_the_same_wherever_it_was_linked():
    body = [NOP] * 12
    one = code(0xB0000000, 0x91004000, BL | 2, *body)
    assert CPU.is_same_code(one, code(0xD0000000, 0x91008000, BL | 9, *body))
    assert not CPU.is_same_code(one, code(0xB0000000, 0x91004000, RET, *body))


@pytest.mark.parametrize(
    ("edges", "size"),
    [([0x10000, 0x23000], 4 << 10), ([0x10000, 0x24000], 16 << 10), ([0x10000], 64 << 10)],
)
def test_the_page_size_is_told_by_the_mappings(edges, size):
    assert CPU.page_size(edges) == size
