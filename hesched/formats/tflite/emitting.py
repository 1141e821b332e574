"""Making a graph's ops one by one: unique names, folded constants, and what quantised operands need."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hesched.graph.building import folded, make_op
from hesched.graph.interpreter import working_bytes
from hesched.graph.model import Op, Tensor
from hesched.graph.ops.layout import RESHAPES
from hesched.graph.quantization import DEQUANTIZE, QUANTIZE, Dynamic, Quantization, Scheme
from hesched.graph.tensor_types import ELEMENT_TYPES
from hesched.support.errors import require
from hesched.support.limits import LITE_OPS, Limit

FLOAT32 = np.dtype(np.float32)
MOVES = (*RESHAPES, "Transpose", "Slice", "Split", "Gather", "Concat", "Pad", "Expand")

_OPSET = 21
_FREE_BYTES, _BYTES_PER_FILE_BYTE = 2**27, 64
"""What loading may compute. Sparse float16 weights grow the most, and are widened once more on the way."""


class Emitter:
    def __init__(self, file_bytes: int) -> None:
        self.ops: list[Op] = []
        self.stem = ""
        """What the names of new ops and tensors start with."""
        self._taken: set[str] = set()
        self._uses = Counter[str]()
        self._spent = 0
        self._allowance = Limit(_FREE_BYTES + _BYTES_PER_FILE_BYTE * file_bytes, "bytes of constants to compute")

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._taken.add(name)
        return name

    def spend(self, size: int) -> None:
        """Call this before making a constant whose size the file only states."""
        self._spent += size
        self._allowance.check(self._spent)

    def constant(self, value: ArrayLike, dtype: DTypeLike = FLOAT32, levels: Quantization | None = None) -> Tensor:
        tensor = Tensor.constant(self.unique(f"{self.stem}/constant"), np.asarray(value, dtype))
        return replace(tensor, quantization=levels)

    def op(self, op_type: str, *operands: Tensor | float, **attributes: Any) -> Tensor:
        """An op on real numbers, so quantised operands are dequantised. A number takes the tensors' dtype."""
        reals = [self.real(x) if isinstance(x, Tensor) else x for x in operands]
        dtype = [x.dtype for x in reals if isinstance(x, Tensor)][-1]
        tensors = [x if isinstance(x, Tensor) else self.constant(x, dtype) for x in reals]
        return self.add(self.made(op_type, tensors, **attributes))[0]

    def moved(self, op_type: str, *operands: Tensor, **attributes: Any) -> Tensor:
        return self.moved_apart(op_type, operands, 1, **attributes)[0]

    def moved_apart(self, op_type: str, operands: Sequence[Tensor], count: int, **attributes: Any) -> list[Tensor]:
        """An op that only moves elements, and so works on levels as they are."""
        position = 1 if op_type == "Where" else 0
        levels = operands[position].quantization
        if levels and levels.axis is not None:
            if op_type != "Transpose":
                return self.moved_apart(op_type, [self.real(x) for x in operands], count, **attributes)
            levels = replace(levels, axis=list(attributes["perm"]).index(levels.axis))
        op = self.made(op_type, operands, count, **attributes)
        return self.add(replace(op, outputs=tuple(replace(x, quantization=levels) for x in op.outputs)))

    def reshaped(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return x if shape == x.shape else self.moved("Reshape", x, shape=shape, allowzero=1)

    def transposed(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        """It is a Reshape if only axes of one element change places."""
        if list(perm) == list(range(x.rank)):
            return x
        order = [axis for axis in perm if x.shape[axis] != 1]
        if order == sorted(order) and not x.is_constant:
            return self.moved("Reshape", x, shape=[x.shape[axis] for axis in perm], allowzero=1)
        return self.moved("Transpose", x, perm=tuple(perm))

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        (number,) = (number for number, each in ELEMENT_TYPES.items() if each == dtype)
        return self.add(self.made("Cast", [x], to=number))[0]

    def real(self, x: Tensor) -> Tensor:
        return self.converted(x, FLOAT32, None) if x.quantization else x

    def converted(self, x: Tensor, dtype: np.dtype[Any], levels: Quantization | None) -> Tensor:
        """To levels, from levels, or from some to others."""
        require(x.quantization or x.dtype.kind == "f", f"{x.name!r} is {x.dtype}, and has no scale")
        op_type = QUANTIZE if levels else DEQUANTIZE
        name = self.unique(f"{self.stem}/{op_type}")
        result = Tensor(name, x.shape, dtype, quantization=levels)
        scheme = Scheme((x.quantization,), levels, is_fixed_point=bool(x.quantization and levels))
        return self.add(Op(name, op_type, (x,), (result,), quantization=scheme))[0]

    def hybrid(self, op_type: str, x: Tensor, *others: Tensor, dynamic: Dynamic, **attributes: Any) -> Tensor:
        """A product of floats with quantised weights, as one step among others."""
        scheme = Scheme((dynamic, *(each.quantization for each in others)), None)
        return self.add(replace(self.made_as_float(op_type, (x, *others), **attributes), quantization=scheme))[0]

    def made_as_float(self, op_type: str, operands: Sequence[Tensor], **attributes: Any) -> Op:
        """The rule sees a float in the place of each quantised operand."""
        stand_ins = [Tensor(x.name, x.shape, FLOAT32) if x.quantization else x for x in operands]
        return replace(self.made(op_type, stand_ins, **attributes), inputs=tuple(operands))

    def made(self, op_type: str, operands: Sequence[Tensor], count: int = 1, **attributes: Any) -> Op:
        names = [self.unique(f"{self.stem}/{op_type}") for _ in range(count)]
        return make_op(names[0], op_type, operands, names, attributes, _OPSET)

    def add(self, op: Op) -> list[Tensor]:
        if op.variable_inputs:
            LITE_OPS.check(len(self.ops) + 1)
            self.ops.append(op)
            return list(op.outputs)
        self.spend(working_bytes(op))
        return [replace(x, quantization=own.quantization) for x, own in zip(folded(op), op.outputs, strict=True)]
