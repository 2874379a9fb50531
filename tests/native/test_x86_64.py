import pytest
from hypothesis import given
from hypothesis import strategies as st

from segdbg.errors import UnreadableMemory
from segdbg.model.stop import Context
from segdbg.native.arch import x86_64

CPU = x86_64.X86_64()
CONTEXT = Context(0x1000, 0x7000, {"rax": 0x10, "rbx": 0x200, "rsi": 0x30, "rdi": 0x40, "fs_base": 0x9000})


class Bytes:
    def __init__(self, data):
        self.data = data

    def read(self, address, size):
        if address < 0 or address + size > len(self.data):
            raise UnreadableMemory(address)
        return self.data[address : address + size]


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("mov (%rax),%eax", [(0x10, "read")]),
        ("movl $0x1,-0x8(%rbx,%rax,4)", [(0x238, "write")]),
        ("mov 0x8(,%rax,8),%rcx", [(0x88, "read")]),
        ("cmpq $0x0,0x8(%rax)", [(0x18, "read")]),
        ("lock cmpxchg %ecx,(%rax)", [(0x10, "write")]),
        ("idivq (%rax)", [(0x10, "read")]),
        ("fstpl (%rax)", [(0x10, "write")]),
        ("fldl (%rax)", [(0x10, "read")]),
        ("vmovdqu8 %zmm16,(%rax){%k1}", [(0x10, "write")]),
        ("rep movsb %ds:(%rsi),%es:(%rdi)", [(0x30, "read"), (0x40, "write")]),
        ("mov 0x10(%rip),%rax # 0x1017 <table>", [(0x1017, "read")]),
        ("mov %fs:(%rax),%rax", [(0x9010, "read")]),
        ("callq *0x8(%rax)", [(0x18, "read"), (0x6FF8, "write")]),
        ("call 0x4000 <f(int)@plt>", [(0x6FF8, "write")]),
        ("movl $0x0,0x0", [(0, "write")]),
        ("mov 0x28,%eax", [(0x28, "read")]),
        ("movabs %al,0x4141414141414141", [(0x4141414141414141, "write")]),
        ("mov %fs:0x28,%rax", [(0x9028, "read")]),
        ("movl $0x1,%fs:0xfffffffffffffff8", [(0x8FF8, "write")]),
        ("mov %gs:0x8,%rax", []),
        ("call *0x18", [(0x18, "read"), (0x6FF8, "write")]),
        ("jne 0x4000", []),
        ("mov $0x10,%eax", []),
        ("push %rbx", [(0x6FF8, "write")]),
        ("vgatherdps %ymm2,(%rax,%ymm1,4),%ymm0", []),
    ],
)
def test_what_an_instruction_touches(instruction, expected):
    assert x86_64._accesses(CPU.decode(instruction), 7, CONTEXT) == expected


@given(st.text("movcal rbx%()$,*-0x18{}#:"))
def test_no_instruction_raises(text):
    assert all(0 <= address < 2**64 for address, _ in x86_64._accesses(CPU.decode(text), 3, CONTEXT))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        *((call, True) for call in ("e801020304", "ffd0", "41ffd3", "ff10", "ff5008", "ff1501020304", "ff542408")),
        *((other, False) for other in ("c3", "ffe0", "e901020304", "4889e5")),
    ],
)
def test_a_return_address_follows_a_call(code, expected):
    data = b"\x90" * 8 + bytes.fromhex(code)
    assert CPU.may_be_return_address(Bytes(data), len(data)) == expected
