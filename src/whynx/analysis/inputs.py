"""Symbols for a graph's inputs, and the analysis that starts from them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import onnx_ir as ir

from whynx.interpreter import Body, Scope
from whynx.shapes import LARGEST_SIZE, Dim, Info, symbol


def describe_inputs(
    graph: ir.Graph,
    *,
    overridden: Collection[str] = (),
    examples: Mapping[str, tuple[int, ...]] | None = None,
    hopeful: bool = False,
) -> dict[ir.Value, Info]:
    """Each input that a run feeds, with a symbol for each free size.

    A plain description holds for any feeds. A hopeful one takes sizes to be positive, and those of one name
    to be equal, unless the `examples` of fed shapes say otherwise; a run must check both.
    """
    shared: dict[tuple[str, int | None], Dim] = {}

    def describe(
        value: ir.Value, axis: int, declared: int | ir.SymbolicDim | None, example: int | None
    ) -> Dim:
        if isinstance(declared, int) and declared >= 0:
            return declared
        if example == 0:
            return 0
        name = declared.value if isinstance(declared, ir.SymbolicDim) else None
        fresh = symbol(
            name or f"{value.name}.shape[{axis}]",
            int(hopeful),
            LARGEST_SIZE,
            from_input=hopeful,
            example=example,
        )
        return shared.setdefault((name, example), fresh) if hopeful and name else fresh

    infos = {}
    for value in graph.inputs:
        if value.const_value is not None and value.name not in overridden:
            continue
        info = Info.declared(value.type)
        example = (examples or {}).get(value.name or "")
        declared: list[int | ir.SymbolicDim | None] | None = (
            None if value.shape is None else list(value.shape)
        )
        # onnxruntime takes any shape for an input declared as a scalar.
        if example is not None and (declared is None or len(declared) != len(example)):
            declared = [None] * len(example)
        if info.kind == "tensor" and declared is not None:
            sizes = [None] * len(declared) if example is None else example
            dims = (describe(value, axis, *pair) for axis, pair in enumerate(zip(declared, sizes)))
            info = replace(info, dims=tuple(dims))
        infos[value] = info
    return infos


def analyse(
    model: ir.Model, inputs: Mapping[ir.Value, Info] | None = None, outputs: Iterable[ir.Value] | None = None
) -> Scope:
    """The types and shapes of all that `outputs` need."""
    scope = Scope(Body(model))
    scope.analyse(describe_inputs(model.graph) if inputs is None else inputs, outputs)
    return scope
