"""An extension module crashes as it initialises."""

import sys

import native

sys.path.insert(0, str(native.build("codecs_fast", output="codecs_fast.so").parent))


def load_codecs():
    import codecs_fast

    return codecs_fast


load_codecs()
