"""A few lines of sugar over `onnx.helper`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

FLOAT, DOUBLE, INT64, BOOL = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.INT64,
    onnx.TensorProto.BOOL,
)


class Builder:
    """Collects nodes. Values are names, and all constants belong to the outermost graph."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._small: dict[tuple[Any, ...], str] = {}
        self._numbers = itertools.count()

    def __call__(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        return self.several(operator, inputs, [output or self.name(operator.lower())], **attributes)[0]

    def several(
        self, operator: str, inputs: Sequence[str], outputs: list[str], **attributes: Any
    ) -> list[str]:
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float32, name: str = "") -> str:
        array = np.array(values, dtype, order="C")
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 8 and not name else None
        if key in self._small:
            return self._small[key]
        self.initializers.append(numpy_helper.from_array(array, name or self.name("constant")))
        if key:
            self._small[key] = self.initializers[-1].name
        return self.initializers[-1].name

    def ints(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def reshape(self, value: str, *shape: int) -> str:
        """-1 stands for the rows."""
        return self("Reshape", value, self.ints(shape))

    def reduce(self, operator: str, value: str, axis: int, keep: bool = False) -> str:
        return self(f"Reduce{operator}", value, self.ints([axis]), keepdims=int(keep))

    def gather(self, value: str, indices: ArrayLike, axis: int = 0) -> str:
        return self("Gather", value, self.constant(indices, np.int32), axis=axis)

    def graph(
        self, body: Callable[..., Sequence[str]], inputs: Sequence[int], outputs: Sequence[int]
    ) -> onnx.GraphProto:
        """The body of an If or a Loop, from a function of its inputs' names and the types at both ends."""
        outer, self.nodes = self.nodes, []
        names = [self.name("argument") for _ in inputs]
        # Each output must be made inside the body, so one that is merely passed on needs a node.
        results = list(body(*names))
        made = {output for node in self.nodes for output in node.output}
        results = [result if result in made else self("Identity", result) for result in results]
        nodes, self.nodes = self.nodes, outer
        # A Loop's step and condition come first, and ONNX Runtime wants them declared as scalars.
        given = [
            helper.make_tensor_value_info(name, kind, [] if place < 2 else None)
            for place, (name, kind) in enumerate(zip(names, inputs, strict=True))
        ]
        taken = [helper.make_tensor_value_info(*end, None) for end in zip(results, outputs, strict=True)]
        return helper.make_graph(nodes, self.name("body"), given, taken)

    def choose(
        self, condition: str, then: Callable[[], str], otherwise: Callable[[], str], kind: int = FLOAT
    ) -> str:
        branches = [self.graph(lambda body=body: [body()], [], [kind]) for body in (then, otherwise)]
        return self("If", condition, then_branch=branches[0], else_branch=branches[1])
