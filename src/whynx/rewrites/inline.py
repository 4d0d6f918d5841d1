"""The working copy of a model: functions inlined, constants lifted, unneeded nodes left out.

The user's graph is never edited, since a replay needs it as it was written.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from whynx.diagnostics.faults import MissingValue
from whynx.interpreter import Body
from whynx.interpreter.bodies import needed_nodes
from whynx.interpreter.provenance import Source, set_sources
from whynx.ops.registry import PRIVATE

Copies = dict[ir.Value, ir.Value | None]


def working_copy(model: ir.Model, outputs: Sequence[ir.Value], overridden: Collection[str] = ()) -> ir.Model:
    """A model that computes `outputs`. Its inputs are those without a default, and the `overridden`."""
    inputs = [v for v in model.graph.inputs if v.const_value is None or v.name in overridden]
    return ir.Model(_copy_graph(Body(model), inputs, outputs, {}, ()), ir_version=model.ir_version)


def _copy_graph(
    body: Body, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value], copies: Copies, calls: Source
) -> ir.Graph:
    arguments = [ir.Value(name=value.name, type=value.type, shape=value.shape) for value in inputs]
    copies.update(zip(inputs, arguments))
    nodes: list[ir.Node] = []
    results = _copy_nodes(body, outputs, copies, calls, nodes)
    ends = [
        ir.Node(PRIVATE, "Output", [result], outputs=[ir.Value(name=value.name, type=value.type)], version=1)
        for value, result in zip(outputs, results)
    ]
    return ir.Graph(arguments, [end.outputs[0] for end in ends], nodes=nodes + ends, name=body.graph.name)


def _copy_nodes(
    body: Body, outputs: Sequence[ir.Value], copies: Copies, calls: Source, nodes: list[ir.Node]
) -> list[ir.Value | None]:
    for node in needed_nodes(body.graph, outputs):
        inputs = [_copy_of(value, copies) for value in node.inputs]
        attributes = body.attributes_of(node)
        results: Sequence[ir.Value | None]
        if node.op_identifier() in body.model.functions:
            callee = body.step(node).action
            if not isinstance(callee, Body):
                assert isinstance(callee, Exception)
                raise callee
            arguments = dict.fromkeys(callee.graph.inputs) | dict(zip(callee.graph.inputs, inputs))
            results = _copy_nodes(callee, callee.graph.outputs, arguments, (*calls, node), nodes)
        elif not node.domain and node.op_type == "Identity":
            results = inputs
        elif not node.domain and node.op_type == "Constant" and [a.name for a in attributes] == ["value"]:
            results = [ir.Value(name=node.outputs[0].name, const_value=attributes[0].value)]
        else:
            for position, attribute in enumerate(attributes):
                if attribute.type == ir.AttributeType.GRAPH:
                    inner = attribute.value
                    copied = _copy_graph(body.subgraph(inner), inner.inputs, inner.outputs, copies, calls)
                    attributes[position] = ir.AttrGraph(attribute.name, copied)
            results = fresh = [ir.Value(name=value.name, type=value.type) for value in node.outputs]
            copy = ir.Node(
                node.domain,
                node.op_type,
                inputs,
                attributes,
                outputs=fresh,
                version=body.opset_of(node),
                name=node.name,
            )
            set_sources(copy, [(*calls, node)])
            nodes.append(copy)
        copies.update(zip(node.outputs, results))
    return [_copy_of(value, copies) for value in outputs]


def _copy_of(value: ir.Value | None, copies: Copies) -> ir.Value | None:
    if value is not None and value not in copies:
        if value.const_value is None:
            raise MissingValue(value.name or "")
        copies[value] = ir.Value(name=value.name, const_value=value.const_value)
    return None if value is None else copies[value]
