"""Diagnostics for sizes that do not fit each other."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from whynx.analysis.notation import spelled
from whynx.diagnostics import Diagnostic, Dimension, Element, Note, Repair
from whynx.diagnostics.codes.runs import BAKED_SIZE, SIZE_MISMATCH, TOO_LONG, UNFIT_SIZE
from whynx.diagnostics.faults import (
    Derived,
    Size,
    SizeMismatch,
    size_of,
)
from whynx.explain.nearby import Group, Option, Search, dim_name
from whynx.explain.scene import Scene
from whynx.explain.size_words import deciding_inputs, is_secret, named_size, number_of, size_name, size_notes
from whynx.explain.sizes import Traced
from whynx.explain.words import counted, listed, short
from whynx.shapes import Expr

_NEEDS = {
    "equal": "{0} to equal {1}",
    "broadcast": "{0} to equal {1}, or one of them to be 1",
    "at least": "{0} to be at least {1}",
    "at most": "{0} to be at most {1}",
    "multiple of": "{0} to be a multiple of {1}",
}
_VERBS = {
    "equal": "equal",
    "broadcast": "match",
    "at least": "be at least",
    "at most": "be at most",
    "multiple of": "be a multiple of",
}
_MIRRORED = {"at least": "at most", "at most": "at least"}
HEADLINE_FORMULA = 70  # characters
_TEXT = re.compile("token|piece|input_ids|seq", re.IGNORECASE)


def size_mismatch(scene: Scene, fault: SizeMismatch) -> Diagnostic:
    sides = fault.first, fault.second
    traces = [scene.sizes.trace(side) for side in sides]
    free = list(dict.fromkeys(item for traced in traces for item in traced.free))
    axes = [item for item in free if isinstance(item, Dimension)]
    elements = [item for item in free if isinstance(item, Element)]
    condition = _NEEDS[fault.relation].format(*(named_size(scene, side) for side in sides))
    needs = f"{scene.node_name} needs {condition}"
    notes = [
        *scene.input_notes([*(item.name for item in free), *deciding_inputs(scene, traces)]),
        *(note for side, traced in zip(sides, traces) for note in size_notes(scene, side, traced)),
    ]
    facts: dict[str, Any] = {"relation": fault.relation, "axes": axes}
    options: list[Option] = []
    if not any(is_secret(scene, traced) for traced in traces):
        if axes and scene.outputs:
            search = Search(scene.history.model, scene.history.feeds, scene.outputs)
            options = list(islice(search.options(_likeliest_first(axes, traces)), 2))
        facts["sizes"] = [size_of(side) for side in sides]
        facts["would_work"] = [
            {"axes": each.group, "sizes": each.sizes, "along": list(each.along.items())} for each in options
        ]
    is_traced = all(traced.data is None and (traced.formula is not None or traced.free) for traced in traces)
    if not options or not is_traced or len({axis.name for axis in axes}) > 1 or elements:
        code, headline = SIZE_MISMATCH, _disagreement(scene, fault, traces) or needs
        notes += [Note("why", needs)] if headline != needs and scene.node_name not in headline else []
    else:  # one input's shape alone is at fault
        option, axis = options[0], options[0].group[0]
        shape = scene.history.feeds[axis.name].shape
        size, explained = shape[axis.axis], [*notes, Note("why", needs)]
        if option.only:
            return _baked(scene, option, size, traces, explained, facts)
        if option.bounded and option.below is not None and len(axes) == 1:
            return too_long(scene, option.group, size, option.below, explained, facts)
        code = UNFIT_SIZE
        if len(axes) > 1 and option.below is None:
            headline = f"{short(axis.name)} is too small at {list(shape)}: {needs}"
        else:
            headline, notes = f"{_has(scene, axis, size)}, but this model {_takes(option)}", explained
    suspects: list[Element | Dimension] = [*elements, *(option.group[0] for option in options), *axes]
    return scene.diagnostic(
        code,
        headline,
        notes,
        help=[_suggestion(option) for option in options],
        facts=facts,
        source=next(iter(suspects), None),
        written=[birth.node for traced in traces for birth in traced.path[-1:]],
    )


def _likeliest_first(axes: list[Dimension], traces: Sequence[Traced]) -> list[Dimension]:
    """An axis that is a whole side of the mismatch is the simplest one to change."""
    whole = {str(traced.formula) for traced in traces}
    return sorted(axes, key=lambda axis: str(axis) not in whole)[:4]


def _in_callers_terms(scene: Scene, side: Size, traced: Traced) -> str:
    name = size_name(scene, side)
    if isinstance(traced.formula, Expr) and len(text := spelled(traced.formula)) <= HEADLINE_FORMULA:
        return text
    if sources := traced.free or deciding_inputs(scene, [traced]):
        return f"{name}, from {listed(sources, limit=2)},"
    is_anchor = len(traced.anchors) == 1 and not traced.path and not isinstance(side, Derived)
    return str(traced.anchors[0]) if is_anchor else name


def _disagreement(scene: Scene, fault: SizeMismatch, traces: Sequence[Traced]) -> str | None:
    """The two sides in terms of the inputs, the caller's side first. None where the inputs have no part."""
    is_callers = [bool(traced.free or deciding_inputs(scene, [traced])) for traced in traces]
    if not any(is_callers):
        return None
    pairs = list(zip((fault.first, fault.second), traces))
    relation: str = fault.relation
    if not is_callers[0] and relation != "multiple of":
        pairs.reverse()
        relation = _MIRRORED.get(relation, relation)
    (first, _), (second, _) = pairs
    subject, other = (_in_callers_terms(scene, *pair) for pair in pairs)
    opening = f"{subject} is {number_of(scene, first)}, but"
    if isinstance(second, int):
        return f"{opening} {scene.node_name} needs it to {_VERBS[relation]} {second}"
    return f"{opening} must {_VERBS[relation]} {other.rstrip(',')}, which is {number_of(scene, second)}"


def _has(scene: Scene, axis: Dimension, size: int) -> str:
    feed, name = scene.history.feeds[axis.name], dim_name(scene.history.model, axis)
    if feed.dtype.kind in "iu" and axis.axis == feed.ndim - 1 > 0 and _TEXT.search(f"{axis.name} {name}"):
        return f"{short(axis.name)} has {counted(size, 'token')}"
    return f"{short(axis.name)} has size {size} on axis {axis.axis}{f' ({short(name)})' if name else ''}"


def _takes(option: Option) -> str:
    if option.period:
        return f"takes a multiple of {option.period}"
    if option.bounded and option.above is not None:
        return f"needs at least {option.above}"
    return f"needs another size, such as {listed(option.sizes, 'or')}"


def _suggestion(option: Option) -> str:
    text = f"the shapes fit with {listed(option.group, limit=3)} = {listed(option.sizes, 'or')}"
    along = listed((f"{axis} = {size}" for axis, size in option.along.items()), limit=3)
    return f"{text}, and {along}" if along else text


def too_long(
    scene: Scene,
    group: Group,
    size: int,
    most: int,
    before: Iterable[Note],
    facts: dict[str, Any] | None = None,
) -> Diagnostic:
    axis = group[0]
    cuts = [f"feeds[{a.name!r}] = feeds[{a.name!r}][{':, ' * a.axis}:{most}]" for a in group[:4]]
    return scene.diagnostic(
        TOO_LONG,
        f"{_has(scene, axis, size)}, but this model takes at most {most}",
        before,
        help=["split it into pieces, or cut it short:", *cuts],
        facts={**(facts or {}), "size": size, "most": most},
        source=axis,
        cause=f"{axis} is more than {most}",
    )


def _baked(
    scene: Scene,
    option: Option,
    size: int,
    traces: Sequence[Traced],
    before: list[Note],
    facts: dict[str, Any],
) -> Diagnostic:
    """The input is declared free, but one size alone works."""
    axis, only = option.group[0], option.sizes[0]
    name = dim_name(scene.history.model, axis)
    anchors = [anchor for traced in traces if not traced.free for anchor in traced.anchors]
    constants = [a for a in anchors if isinstance(a, Element) and _holds(scene.history.model, a, only)]
    headline = f"{_has(scene, axis, size)}, but this model works only with {only}"
    advice = [_suggestion(option)]
    repairs = []
    if constants:
        headline += ", which was baked in at export"
        label = name or f"axis{axis.axis}"
        setting = shlex.quote(f"{axis.name}:{axis.axis}={label}")
        advice.append(f"or free it: whynx fix MODEL --dynamic {setting} -o FIXED")
        arguments = {
            "input": axis.name,
            "axis": axis.axis,
            "name": label,
            "size": only,
            "constants": constants,
        }
        repairs.append(Repair("make_dynamic", f"let {axis} decide {listed(constants)}", arguments))
    return scene.diagnostic(
        BAKED_SIZE if constants else SIZE_MISMATCH,
        headline,
        before,
        help=advice,
        facts={**facts, "size": size, "only": only},
        repairs=repairs,
        source=axis,
        cause=f"{axis} is not {only}",
    )


def _holds(model: ir.Model, element: Element, size: int) -> bool:
    """Whether a constant's entry is `size` or a multiple of it, as where batch and heads share an axis."""
    graphs = (*model.graphs(), *(function.graph for function in model.functions.values()))
    values = (v for g in graphs for v in (*g.initializers.values(), *(o for node in g for o in node.outputs)))
    for value in (value for value in values if value.name == element.name):
        tensor = ir.convenience.get_const_tensor(value)
        if tensor is not None and len(tensor.shape) == len(element.position):
            entry = np.asarray(tensor.numpy())[element.position]
            return bool(entry > 0 and entry % size == 0)
    return False
