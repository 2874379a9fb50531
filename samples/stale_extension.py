"""A shell wrapper runs an extension that was built for CUDA 11, where the runtime is now CUDA 12.

The runtime is a stand-in with the real one's file name, so no GPU is needed.
"""

import ctypes
import os
import sys

import native

if sys.argv[1:] != ["--train"]:
    os.execvp("sh", ["sh", str(native.HERE / "stale_extension.sh"), sys.executable])

ctypes.CDLL(str(native.build("stand_in_cudart", output="libcudart.so.12")), ctypes.RTLD_GLOBAL)
built_with = "-Wl,-rpath,/usr/local/cuda-11.8/lib64"
extension = ctypes.CDLL(str(native.build("quantize", built_with, output="torch_extensions/quant_cuda/quant_cuda.so")))


def train(steps):
    for _ in range(steps):
        extension.float_quantize()


train(steps=3)
