"""Recording a numpy function, so that it can be replayed natively or written as ONNX and still be written only once.

The function must be straight-line code on float64 vectors. Matrices appear only in products with a vector and in
`solve`, and a truth value is 0 or 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]
_ELEMENTWISE = ("add", "subtract", "multiply", "divide", "maximum", "less_equal", "equal", "exp", "sqrt")
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "negative": lambda a: a * -1.0,
    "absolute": lambda a: np.maximum(a, -a),
    "minimum": lambda a, b: -np.maximum(-a, -b),
    "square": lambda a: a * a,
    "power": lambda a, b: math.prod([a] * (int(b) - 1), start=a),
    "true_divide": lambda a, b: _elementwise("divide", a, b),
    "tanh": lambda a: 1 - 2 / (np.exp(2 * a) + 1),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "less": lambda a, b: np.less_equal(a, b) & ~np.equal(a, b),
    "greater": lambda a, b: np.less(b, a),
    "bitwise_and": lambda a, b: a * b,
    "bitwise_or": np.maximum,
    "invert": lambda a: 1 - a,
    "matmul": lambda a, b: _product(a, b),
}


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """The result of `op` on `inputs`. `data` is a constant's array, an argument's place, or a view's first element."""

    def __init__(self, op: str, shape: Shape, inputs: Sequence["Value"] = (), data: Any = None) -> None:
        self.op, self.shape, self.inputs, self.data = op, shape, inputs, data
        self.size = math.prod(shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if ufunc.__name__ in _ELEMENTWISE:
            return _elementwise(ufunc.__name__, *inputs)
        return _REWRITTEN[ufunc.__name__](*inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return _elementwise("where", *arguments)
        if function is np.take_along_axis:
            return Value("take", arguments[1].shape, [_value(part) for part in arguments[:2]])
        if function is np.linalg.solve:  # of a positive definite matrix
            return Value("solve", arguments[1].shape, [_value(part) for part in arguments])
        if function is np.concatenate:
            parts = [_value(part) for part in arguments[0]]
            return Value("concatenate", (sum(part.size for part in parts),), [part for part in parts if part.size])
        return NotImplemented

    def __getitem__(self, index: Any) -> "Value":
        if index is None:
            return self.reshape(1, *self.shape)
        if isinstance(index, np.ndarray):
            return Value("take", index.shape, [self, _value(np.arange(len(self))[index])])
        rows, rest = range(len(self))[index], self.shape[1:]
        if isinstance(rows, int):
            return Value("view", rest, [self], rows * math.prod(rest))
        if rows.step != 1:
            return self[np.array(rows)]
        return Value("view", (len(rows), *rest), [self], rows.start * math.prod(rest))

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("a recorded function cannot branch on a value")

    def astype(self, kind: type) -> "Value":
        """Whole numbers stay float64."""
        return self

    def reshape(self, *shape: int) -> "Value":
        return Value("view", np.empty(self.shape, bool).reshape(shape).shape, [self], 0)

    def sum(self) -> "Value":
        return self @ np.ones(self.size)

    def max(self) -> "Value":
        return Value("max", (), [self])

    def all(self) -> "Value":
        return self.sum() == self.size


def record(function: Callable[..., Sequence[Any]], shapes: Sequence[Shape]) -> tuple[list[Value], list[Value]]:
    """Every value that `function` computes from arguments of these shapes, each after its inputs; and its results."""
    results = [_value(r) for r in function(*(Value("argument", shape, data=i) for i, shape in enumerate(shapes)))]
    ordered: dict[int, Value] = {}
    waiting = [(result, False) for result in reversed(results)]
    while waiting:
        value, ready = waiting.pop()
        if ready:
            ordered[id(value)] = value
        elif id(value) not in ordered:
            waiting += [(value, True), *((part, False) for part in reversed(value.inputs))]
    return list(ordered.values()), results


def _value(item: Any) -> Value:
    if isinstance(item, Value):
        return item
    return Value("constant", np.shape(item), data=np.require(item, np.float64, ["C", "A"]))


def _elementwise(op: str, *inputs: Any) -> Value:
    values = [_value(item) for item in inputs]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    if any(value.size not in (1, math.prod(shape)) for value in values):
        raise TypeError("a recorded function broadcasts only single numbers")
    return Value(op, shape, values)


def _product(a: Any, b: Any) -> Value:
    """Rows times a vector, or the sum of the rows that a vector weighs."""
    if isinstance(b, Value) and len(b.shape) == 2:
        return Value("weigh", b.shape[1:], [_value(a), b])
    rows, vector = (_value(b.T), _value(a)) if len(b.shape) == 2 else (_value(a), _value(b))
    if rows.shape[-1:] != vector.shape:
        raise TypeError(f"cannot multiply {rows.shape} by {vector.shape}")
    return Value("product", rows.shape[:-1], [rows, vector]) if rows.size else _value(np.zeros(rows.shape[:-1]))
