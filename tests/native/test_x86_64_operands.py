import pytest

from segdbg.native.arch.x86_64_operands import operand_address

REGISTERS = {"rax": 0x100, "rsp": 0x2000, "rbp": 0x30000, "r12": 0x400000, "r13": 0x5000000}


@pytest.mark.parametrize(
    ("text", "code", "address"),
    [
        ("mov (%rax),%rcx", "488b08", 0x100),
        ("mov %ecx,-8(%rbp)", "894df8", 0x30000 - 8),
        ("movzbl 0x1000(%r13),%ecx", "410fb68d00100000", 0x5001000),
        ("lock incl (%rsp)", "f0ff0424", 0x2000),
        ("movsd 8(%rax,%r12,8),%xmm0", "f2420f1044e008", 0x2000108),
        ("mov 0x30,%eax", "8b042530000000", 0x30),
        ("call *-0x200(%rax)", "ff9000feffff", 2**64 - 0x100),
        ("mov %rax,%rcx", "4889c1", None),
        ("mov 0x30(%rip),%eax", "8b0530000000", None),
        ("mov %fs:0x28,%rax", "64488b042528000000", None),
        ("lea (%rax),%rcx", "488d08", None),
        ("nopl (%rax)", "0f1f00", None),
        ("prefetcht0 (%rax)", "0f1808", None),
    ],
)
def test_the_address_that_an_instruction_must_use(text, code, address):
    assert operand_address(bytes.fromhex(code).ljust(15, b"\x90"), REGISTERS) == address
