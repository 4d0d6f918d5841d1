"""Takes a private model's names and numbers out of a case."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from whynx.formats import Weight, tensor_array
from whynx.shapes import Array
from whynx.tools.comparison.case import Case
from whynx.tools.comparison.closeness import is_real
from whynx.tools.comparison.copies import Copier, nodes_within
from whynx.tools.comparison.evidence import preview
from whynx.tools.reduction.variations import tensors_of, with_tensors

DOMAIN = "local"
_TABLE_SIZE = 8  # a longer list in an attribute is data, such as a tree's thresholds


def with_other_numbers(case: Case, keeps_fault: Callable[[Case], bool]) -> tuple[Case, list[str]]:
    """Also describes what it had to leave, because the fault needs it."""
    random, kept = np.random.default_rng(0), []
    for slot, array in tensors_of(case).items():
        others = (other for other in _stand_ins(array, random) if not np.array_equal(other, array))
        candidates = (with_tensors(case, {slot: other}) for other in others)
        if (changed := next(filter(keeps_fault, candidates), None)) is not None:
            case = changed
        elif array.size:
            kept.append(f"a tensor of shape {list(array.shape)}: {preview(array)}")
    kept += ("an input that is no tensor" for feed in case.feeds.values() if not isinstance(feed, np.ndarray))
    for node in nodes_within(case.model, case.graph):
        for name, item in node.attributes.items():
            is_table = isinstance(item.value, list | tuple) and len(item.value) > _TABLE_SIZE
            is_data = node.op_type == "Constant" or node.domain == "ai.onnx.ml"
            if item.type != ir.AttributeType.TENSOR and (is_table or is_data or item.type.name == "STRINGS"):
                kept.append(f"the attribute {name} of {node.op_type}")
    return case, kept


def _stand_ins(array: Array, random: np.random.Generator) -> Iterator[Array]:
    shape = array.shape
    if array.dtype.kind in "OU":
        yield np.array([f"text{index}" for index in range(array.size)], object).reshape(shape)
        return
    if is_real(array):
        noise = random.uniform(0.5, 1.5, shape)
        numbers = array.astype(np.float64)
        scale = 2.0 ** np.frexp(np.abs(numbers[np.isfinite(numbers)]).max(initial=0))[1]
        # The last keeps signs, zeros, NaN and infinities.
        special = np.where(np.isfinite(numbers), np.sign(numbers) * noise * scale, numbers)
        options = [random.standard_normal(shape).round(2), noise.round(2), special]
    else:
        options = [
            random.integers(0, 2, shape),
            random.integers(1, 4, shape),
            random.integers(-100, 100, shape),
        ]
    with np.errstate(all="ignore"):
        converted = [np.asarray(option).astype(array.dtype) for option in options]
    yield from converted


class _Renaming(Copier):
    def __init__(self, model: ir.Model) -> None:
        super().__init__()
        self.names: dict[str, str] = {}
        self.functions = {key: f"Function{index}" for index, key in enumerate(model.functions)}

    def name(self, name: str | None) -> str | None:
        return name and self.names.setdefault(name, f"v{len(self.names)}")

    def tensor(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return Weight(tensor_array(tensor))

    def shape(self, value: ir.Value) -> ir.Shape | None:
        if value.shape is None:
            return None
        return ir.Shape([dim if isinstance(dim, int) else self.name(dim.value) for dim in value.shape])

    def attribute(self, attribute: ir.Attr) -> ir.Attr:
        copy = super().attribute(attribute)
        return ir.Attr(copy.name, copy.type, copy.value, ref_attr_name=copy.ref_attr_name)  # without its doc

    def node(self, node: ir.Node) -> ir.Node:
        copy = super().node(node)
        if (name := self.functions.get(node.op_identifier())) is not None:
            copy.domain, copy.op_type, copy.overload = DOMAIN, name, ""
        del copy.meta["place"]
        return copy

    def graph(self, graph: ir.Graph) -> ir.Graph:
        copy = super().graph(graph)
        for domain in {domain for domain, _, _ in self.functions} - {""}:
            if copy.opset_imports.pop(domain, None) is not None:
                copy.opset_imports[DOMAIN] = 1
        return copy

    def function_key(self, key: ir.OperatorIdentifier) -> ir.OperatorIdentifier:
        return DOMAIN, self.functions[key], ""


def with_other_names(case: Case) -> Case:
    renaming = _Renaming(case.model)
    model = renaming.model(case.model)
    return Case(model, {renaming.name(name) or "": feed for name, feed in case.feeds.items()})
