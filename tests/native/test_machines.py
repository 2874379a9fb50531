import sys

from segdbg.native.arch import cpus, machines


def test_a_32_bit_python_is_not_taken_for_its_kernels_cpu(monkeypatch):
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    assert not machines.is_this_one_supported() and cpus.of_kernel() is cpus.UNKNOWN
