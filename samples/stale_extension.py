"""A shell wrapper runs an extension that was built for CUDA 11, where the runtime is now CUDA 12.

The two runtimes are stand-ins with the real one's file name, so no GPU is needed.
"""

import ctypes
import os
import sys

import native

if sys.argv[1:] != ["--train"]:
    os.execvp("sh", ["sh", str(native.HERE / "stale_extension.sh"), sys.executable])

old_runtime = native.build("stand_in_cudart", "-DVERSION=11", output="libcudart.so.11.0")
new_runtime = native.build("stand_in_cudart", "-DVERSION=12", output="libcudart.so.12")
ctypes.CDLL(str(new_runtime), ctypes.RTLD_GLOBAL)
extension = ctypes.CDLL(str(native.build("quantize", old_runtime, output="torch_extensions/quant_cuda/quant_cuda.so")))


def train(steps):
    for _ in range(steps):
        extension.float_quantize()


train(steps=3)
