"""From a model to a plan for some of its values."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from whynx.analysis import analyse, describe_inputs
from whynx.diagnostics.faults import Fault
from whynx.engine.assembler import TooLarge
from whynx.engine.formulas import has_formula
from whynx.engine.lower import lower_graph
from whynx.engine.plan import Plan
from whynx.engine.weights import Weights
from whynx.interpreter import Body, Scope
from whynx.rewrites import TypedGraph, analysed_copy, is_flat, optimise, working_copy
from whynx.rewrites.typed import is_a
from whynx.shapes import example_of

Examples = Mapping[str, tuple[int, ...]]


def typed_graph(
    body: Body,
    outputs: Sequence[ir.Value],
    overridden: Collection[str] = (),
    examples: Examples | None = None,
    survey: Scope | None = None,
) -> TypedGraph | None:
    """A working graph under hopeful assumptions, which feeds of the `examples`' shapes meet.

    None where only the interpreter can go on: such feeds have no answer, or are no tensors. With no
    examples, also where their shapes would tell a rank that is otherwise unknown. A `survey` is the
    analysis of `body` for these very outputs and inputs, where one has been made already.
    """
    try:
        scope = _analysed(body, outputs, overridden, examples, survey)
    except Fault:
        return None
    if scope is None or scope.faults:
        return None
    for guard in scope.assumptions.guards:
        if (value := example_of(guard.value)) is not None and (value != 0 if guard.exact else value < 0):
            return None
    graph = TypedGraph(scope)
    return None if examples is None and _branches_on_shapes(graph) else graph


def _analysed(
    body: Body,
    outputs: Sequence[ir.Value],
    overridden: Collection[str],
    examples: Examples | None,
    survey: Scope | None,
) -> Scope | None:
    """A working copy's analysis. A flat model is analysed first, which spares most of the copy."""
    inputs = describe_inputs(body.graph, overridden=overridden, examples=examples, hopeful=True)
    if any(info.dims is None or info.element_type is None for info in inputs.values()):
        return None
    if not is_flat(body.model):
        copy = working_copy(body.model, outputs, overridden)
        return analyse(copy, dict(zip(copy.graph.inputs, inputs.values())))
    # A survey lets an input that is declared as a scalar have any shape.
    if survey is None or any(survey.info(value).dims is None for value in inputs):
        survey = Scope(body)
        survey.analyse(inputs, outputs)
    return None if survey.faults else analysed_copy(survey, outputs)


def _branches_on_shapes(graph: TypedGraph) -> bool:
    """Whether an If that the inputs' shapes decide leaves a rank unknown."""
    for node in graph.opaque:
        if is_a(node, "If") and node.inputs[0] is not None and graph.info(node.inputs[0]).is_symbolic:
            return True
    inner = (
        each
        for subgraphs in (*graph.subgraphs.values(), *graph.opaque.values())
        for each in subgraphs.values()
    )
    return any(map(_branches_on_shapes, inner))


def make_plan(graph: TypedGraph, weights: Weights) -> Plan | None:
    optimise(graph, weights.folded, has_formula)
    assert not graph.scope.faults, "a rewrite added a node that does not fit its operands"
    try:
        return lower_graph(graph, weights)
    except TooLarge:
        return None
