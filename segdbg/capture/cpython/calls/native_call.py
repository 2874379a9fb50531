"""What a frame is calling, and with what. Nothing is read of an argument but its type and its size."""

from collections.abc import Sequence
from contextlib import suppress

from segdbg.capture.cpython.arrays import shape_of
from segdbg.capture.cpython.calls.bytecode import Instruction, instruction_at
from segdbg.capture.cpython.code import MAX_NAME
from segdbg.capture.cpython.objects import DAMAGE, Corrupt, Objects
from segdbg.capture.cpython.reprs import Reprs
from segdbg.capture.cpython.stack.links import UNTAGGED, Call
from segdbg.capture.cpython.waiting.instances import Instances
from segdbg.model.facts import Argument, NativeCall
from segdbg.model.printable import storable
from segdbg.native.memory import WORD, read_c_string

_MOST_ARGUMENTS = 30
_LONGEST_NAME = 200
_BINARY = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()  # noqa: SIM905
_BINARY += [*(f"i{name}" for name in _BINARY), "getitem"]
"""By the argument of BINARY_OP."""
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_OLD_BINARY = {"SUBSCR": "getitem", "MULTIPLY": "mul", "SUBTRACT": "sub", "MODULO": "mod", "POWER": "pow"}
_OLD_BINARY |= {"TRUE_DIVIDE": "truediv", "FLOOR_DIVIDE": "floordiv", "MATRIX_MULTIPLY": "matmul"}
_BUILTIN = ("builtin_function_or_method", "cython_function_or_method", "fused_cython_function")
_WAYS_TO_A_NAME = {**dict.fromkeys(_BUILTIN, (0, 0)), "numpy.ufunc": (5 * WORD,), "fortran": (WORD, 0)}
"""From the end of the object's header: the offsets of the pointers that lead to its name."""
_NO_RECEIVERS = {"module", "type", "PyCapsule", "_cffi_backend.Lib"}


def native_call(objects: Objects, call: Call, reprs: Reprs | None) -> NativeCall | None:
    """None if the frame is at no call of native code, or if its stack is damaged."""
    with suppress(*DAMAGE):
        return _Reader(objects, call, reprs).read()
    return None


class _Reader:
    def __init__(self, objects: Objects, call: Call, reprs: Reprs | None) -> None:
        self._objects, self._layout, self._call, self._reprs = objects, objects.layout, call, reprs
        self._instances = Instances(objects)

    def read(self) -> NativeCall | None:
        code = self._call.code
        at = instruction_at(self._layout.minor, code.bytecode, self._call.offset, code.handler_depths)
        if at is None:
            return None
        if at.name in ("PRECALL", "CALL", "CALL_KW", "CALL_METHOD") or at.name.startswith("CALL_FUNCTION"):
            return self._function_call(at)
        if not (method := self._operator(at)):
            return None
        operands = self._stack(at.depth - (3 if method == "setitem" else 2), at.depth)
        operands = [*operands[1:], operands[0]] if method == "setitem" else operands
        arguments = [self._argument(each, None) for each in operands]
        return NativeCall(function=f"operator.{method}", arguments=arguments)

    def _operator(self, at: Instruction) -> str | None:
        kind, _, rest = at.name.partition("_")
        if at.name == "BINARY_OP":
            return _BINARY[at.argument] if at.argument < len(_BINARY) else None
        if at.name == "COMPARE_OP":
            number = at.argument >> (0 if self._layout.minor < 12 else 4 if self._layout.minor == 12 else 5)
            return _COMPARISONS[number] if number < len(_COMPARISONS) else None
        if kind in ("BINARY", "INPLACE") and rest != "SLICE":
            return ("i" if kind == "INPLACE" else "") + _OLD_BINARY.get(rest, rest.lower())
        return "setitem" if at.name == "STORE_SUBSCR" else None

    def _function_call(self, at: Instruction) -> NativeCall | None:
        """The result will take the place of the first operand."""
        objects = self._objects
        first, end = at.depth_after - (2 if at.name == "PRECALL" else 1), at.depth
        end += at.argument if (at.name, self._layout.minor) == ("CALL", 11) else 0  # they count as gone since PRECALL
        function, *given = [each for each in self._stack(first, end) if each] or [0]
        names: Sequence[int] = ()
        if at.name.endswith("_EX") and given:
            objects.expect(given[0], "tuple")  # anything else has been turned into one, and may have been freed
            keywords = dict(objects.entries(given[1], _MOST_ARGUMENTS)) if given[1:] else {}
            given, names = [*objects.items(given[0], _MOST_ARGUMENTS), *keywords.values()], list(keywords)
        elif at.name.endswith("_KW") and given:
            names = objects.items(given.pop(), MAX_NAME)
        elif at.keywords is not None:
            names = objects.items(self._call.code.constant(at.keywords), MAX_NAME)
        labels = [None] * (len(given) - len(names)) + [objects.text(each, _LONGEST_NAME) for each in names]
        labels = [each if not each or each.isidentifier() else "…" for each in labels]  # `**row` may pass data as names
        if self._instances.kinds(function)[:1] == ("method",):
            function, receiver = objects.words(function + self._instances.head, 2)
            given, labels = [receiver, *given], [None, *labels]
        name, receiver = self._name(function)
        if not name:
            return None
        pairs = [*([(receiver, None)] if receiver else []), *zip(given, labels, strict=False)]
        arguments = [self._argument(*pair) for pair in pairs[:_MOST_ARGUMENTS]]
        return NativeCall(function=storable(name.removeprefix("builtins.")), arguments=arguments)

    def _stack(self, start: int, end: int) -> list[int]:
        layout, call = self._layout, self._call
        if not 0 <= start < end:
            raise Corrupt
        if layout.minor <= 10:
            stack = self._objects.word(call.address + layout.frame_stack)
        else:
            stack = call.address + layout.frame_locals + call.code.slot_count * WORD
        return [word & UNTAGGED for word in self._objects.words(stack + start * WORD, end - start)]

    def _name(self, function: int) -> tuple[str | None, int]:
        """With the object that a built-in method is bound to."""
        objects, head = self._objects, self._instances.head
        kinds = [kind.rpartition(".")[2] if "cython" in kind else kind for kind in self._instances.kinds(function)]
        if not kinds or kinds[0] == "function":
            return None, 0
        if "type" in kinds:
            return objects.type_at(function).name, 0
        if kinds[0] in ("method_descriptor", "wrapper_descriptor"):
            owner, name = objects.words(function + head, 2)
            return f"{objects.type_at(owner).name}.{objects.text(name, _LONGEST_NAME)}", 0
        if kinds[0] == "Boost.Python.function":  # its name comes after its code and its overloads
            return self._instances.name(objects.word(function + head + 2 * WORD)), 0
        if way := next((_WAYS_TO_A_NAME[kind] for kind in kinds if kind in _WAYS_TO_A_NAME), None):
            pointer = function + head
            for offset in way:
                pointer = objects.word(pointer + offset)
            text = read_c_string(objects.memory, pointer, _LONGEST_NAME)
            if not text.isprintable():
                raise Corrupt
            return self._bound(function, text) if _BUILTIN[0] in kinds else (text, 0)
        return self._instances.name(self._instances.attributes(function).get("__name__")) or f"{kinds[0]}.__call__", 0

    def _bound(self, function: int, name: str) -> tuple[str, int]:
        receiver, module = self._objects.words(function + self._instances.head + WORD, 2)
        kinds = self._instances.kinds(receiver)
        # Binding tools keep their own records where a method has its object.
        if kinds and _NO_RECEIVERS.isdisjoint(kinds) and not kinds[0].startswith("pybind11_"):
            return f"{kinds[0]}.{name}", receiver
        prefix = self._instances.name(module)
        return f"{prefix}.{name}" if prefix else name, 0

    def _argument(self, address: int, name: str | None) -> Argument:
        objects, layout = self._objects, self._layout
        if not (kinds := self._instances.kinds(address)):
            raise Corrupt
        fields = {"str": layout.str_length, "dict": layout.dict_used, "set": layout.set_used}
        fields |= dict.fromkeys(("list", "tuple", "bytes", "bytearray"), layout.object_size)
        field = next((fields[kind] for kind in kinds if kind in fields), None)
        shaped = None
        with suppress(*DAMAGE):
            shaped = shape_of(self._instances, address)
        return Argument(
            name=name and storable(name),
            type=storable(kinds[0]),
            length=None if field is None else objects.length(address + field),
            shape=shaped and list(shaped.shape),
            dtype=shaped and shaped.dtype,
            strides=list(shaped.strides) if shaped and shaped.strides is not None else None,
            value=self._reprs.repr(address) if self._reprs and not shaped else None,
        )
