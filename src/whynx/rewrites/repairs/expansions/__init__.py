"""Standard spellings of the operators that onnxruntime's optimisers make, one module a family."""

from __future__ import annotations

import onnx_ir as ir

from whynx.interpreter import Scope
from whynx.ops.base import Operator
from whynx.rewrites.repairs.editing import CannotRepair, Editor
from whynx.rewrites.repairs.expansions import attention, layers, quantised
from whynx.rewrites.repairs.expansions.site import EXPANSIONS, Site
from whynx.rewrites.repairs.standard_bodies import spell_out
from whynx.shapes import Undecidable

__all__ = ["attention", "expand", "layers", "quantised"]


def expand(editor: Editor, scope: Scope, node: ir.Node) -> None:
    """Replace a node by simpler ones. After a refusal, nodes that nothing reads may be left."""
    operator = scope.body.step(node).action
    if not isinstance(operator, Operator):
        raise CannotRepair("whynx does not know it")
    expansion = EXPANSIONS.get((node.domain, node.op_type))
    if expansion is None:
        spell_out(editor, scope, node)
        return
    try:
        results = expansion(editor.at(node), Site(scope, node, operator))
    except Undecidable as unknown:
        raise CannotRepair(f"its spelling depends on {unknown}, which only a run shows") from None
    editor.replace(scope, [results] if isinstance(results, ir.Value) else results)
