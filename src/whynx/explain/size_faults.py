"""Diagnostics for sizes, ranks and axes that do not fit."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from whynx.analysis.notation import spelled
from whynx.diagnostics import Diagnostic, Dimension, Element, Note, Repair
from whynx.diagnostics.codes.runs import BAD_AXIS, BAD_RANK, BAKED_SIZE, SIZE_MISMATCH, TOO_LONG, UNFIT_SIZE
from whynx.diagnostics.faults import (
    Axis,
    BadAxis,
    BadRank,
    Count,
    Derived,
    Entry,
    Setting,
    Size,
    SizeMismatch,
    size_of,
)
from whynx.explain.nearby import Group, Option, Search, dim_name
from whynx.explain.places import chain, node_name
from whynx.explain.scene import Scene
from whynx.explain.sizes import Traced
from whynx.explain.words import counted, listed, short
from whynx.shapes import Expr, Symbol

_NEEDS = {
    "equal": "{0} to equal {1}",
    "broadcast": "{0} to equal {1}, or one of them to be 1",
    "at least": "{0} to be at least {1}",
    "at most": "{0} to be at most {1}",
    "multiple of": "{0} to be a multiple of {1}",
}
_TEXT = re.compile("token|piece|input_ids|seq", re.IGNORECASE)


def size_name(scene: Scene, size: Size) -> str:
    match size:
        case Axis():
            return f"{scene.name_of(size.operand)}.shape[{size.axis % size.operand.ndim}]"
        case Count():
            return f"{scene.name_of(size.operand)}.size"
        case Entry():
            return f"{scene.name_of(size.operand)}{f'[{size.index}]' if size.operand.ndim else ''}"
        case Setting():
            return f"the attribute {size.name}"
        case Derived():
            return size.meaning
    return str(size)


def _is_secret(scene: Scene, traced: Traced) -> bool:
    return scene.hide_values and bool(traced.data or len(traced.free) > len(traced.axes))


def _number(scene: Scene, size: Size) -> str:
    return "hidden" if _is_secret(scene, scene.sizes.trace(size)) else str(size_of(size))


def named_size(scene: Scene, size: Size) -> str:
    """By the input's own axis where the size is nothing else: `ids.shape[1] (600)`."""
    if isinstance(size, int):
        return str(size)
    formula = scene.sizes.trace(size).formula
    is_plain = isinstance(formula, Expr) and isinstance(formula.atom, Symbol)
    return f"{short(str(formula)) if is_plain else size_name(scene, size)} ({_number(scene, size)})"


def size_notes(scene: Scene, size: Size, traced: Traced) -> list[Note]:
    """Where a size comes from, in one line, and a line for each of its parts that has a history."""
    if isinstance(size, int | Setting):
        return []
    name, number, formula = size_name(scene, size), _number(scene, size), traced.formula
    if isinstance(size, Derived):
        parts = [part for part in size.parts if not isinstance(part, int)]
        made = listed((named_size(scene, part) for part in parts), limit=5)
        inner = [(part, scene.sizes.trace(part)) for part in parts]
        notes = [note for part, each in inner if each.path for note in size_notes(scene, part, each)]
        return [Note("size", f"{name} is {number}, from {made}"), *notes[:3]] if made else []
    path = f", by {chain(birth.node for birth in traced.path)}" if traced.path else ""
    if traced.data is not None:
        inputs = listed(
            (short(each.name) for each in scene.history.inputs_behind(traced.data.operands)), limit=3
        )
        text = f"{name} is {number}: {node_name(traced.data.node)} decides it from the values{' of ' * bool(inputs)}{inputs}"
    elif isinstance(formula, Expr):
        forms = [
            name,
            spelled(formula),
            *([] if number == "hidden" else [spelled(formula, numbers=True), number]),
        ]
        if len(forms := list(dict.fromkeys(forms))) <= 2 and forms[0] == spelled(formula):
            return []
        text = " = ".join(forms) + path
    elif traced.free:
        text = f"{name} is {number}, from {listed(traced.free, limit=3)}{path}"
    elif anchors := [anchor for anchor in traced.anchors if str(anchor) != name]:
        text = (
            f"{name} is {number}, fixed by {listed((f'the {a.holder} {a}' for a in anchors), limit=2)}{path}"
        )
    else:
        return []
    return [Note("size", text)]


def size_mismatch(scene: Scene, fault: SizeMismatch) -> Diagnostic:
    sides = fault.first, fault.second
    traces = [scene.sizes.trace(side) for side in sides]
    free = list(dict.fromkeys(item for traced in traces for item in traced.free))
    axes = [item for item in free if isinstance(item, Dimension)]
    needs = f"{scene.node_name} needs {_NEEDS[fault.relation].format(*(named_size(scene, side) for side in sides))}"
    behind = [each.name for t in traces if t.data for each in scene.history.inputs_behind(t.data.operands)]
    inputs = scene.input_notes([*(item.name for item in free), *behind])
    notes = [note for side, traced in zip(sides, traces) for note in size_notes(scene, side, traced)]
    secret = any(_is_secret(scene, traced) for traced in traces)
    facts: dict[str, Any] = {"relation": fault.relation, "axes": axes}
    if not secret:
        facts["sizes"] = [size_of(side) for side in sides]
    options: list[Option] = []
    if axes and scene.outputs and not secret:
        search = Search(scene.history.model, scene.history.feeds, scene.outputs)
        options = list(islice(search.options(_likeliest_first(axes, traces)), 2))
        facts["would_work"] = [
            {"axes": o.group, "sizes": o.sizes, "along": list(o.along.items())} for o in options
        ]
    written = [birth.node for traced in traces for birth in traced.path[-1:]]
    one_input = len({axis.name for axis in axes}) == 1 and len(axes) == len(free)
    if not (options and one_input):
        headline = _disagreement(scene, fault, traces) or needs
        why = [] if headline == needs else [Note("why", needs)]
        advice = [_suggestion(scene, option) for option in options]
        source = options[0].group[0] if options else next(iter(free), None)
        return scene.diagnostic(
            SIZE_MISMATCH,
            headline,
            [*inputs, *notes, *why],
            help=advice,
            facts=facts,
            source=source,
            written=written,
        )
    option, before = options[0], [*inputs, *notes, Note("why", needs)]
    axis = option.group[0]
    size = scene.history.feeds[axis.name].shape[axis.axis]
    if option.only:
        return _baked(scene, option, size, traces, before, facts)
    if option.bounded and option.below is not None and len(axes) == 1:
        return too_long(scene, option.group, size, option.below, before, facts)
    if len(axes) > 1 and option.above is not None and option.below is None:
        headline = f"{short(axis.name)} is too small at {list(scene.history.feeds[axis.name].shape)}: {needs}"
        before.pop()
    else:
        headline = f"{_has(scene, axis, size)}, but this model {_takes(option)}"
    return scene.diagnostic(
        UNFIT_SIZE,
        headline,
        before,
        help=[_suggestion(scene, each) for each in options],
        facts=facts,
        source=axis,
        cause=f"{axis} does not suit {scene.node_name}",
        written=written,
    )


def _likeliest_first(axes: list[Dimension], traces: Sequence[Traced]) -> list[Dimension]:
    """An axis that is a whole side of the mismatch is the simplest one to change."""
    whole = {str(traced.formula) for traced in traces}
    return sorted(axes, key=lambda axis: str(axis) not in whole)[:4]


def _disagreement(scene: Scene, fault: SizeMismatch, traces: Sequence[Traced]) -> str | None:
    """The two sides in terms of the inputs, where they can be said so."""
    if not any(traced.free for traced in traces):
        return None
    clauses = []
    for side, traced in zip((fault.first, fault.second), traces):
        text = spelled(traced.formula) if isinstance(traced.formula, Expr) else ""
        if 0 < len(text) <= 70:
            name = text
        elif traced.free and not isinstance(side, Derived):
            name = f"{size_name(scene, side)}, from {listed(traced.free, limit=2)},"
        elif len(traced.anchors) == 1 and not traced.path and not isinstance(side, Derived):
            name = str(traced.anchors[0])
        else:
            name = size_name(scene, side)
        clauses.append((name, _number(scene, side), side, traced))
    relation: str = fault.relation
    if not traces[0].free and relation != "multiple of":
        clauses.reverse()
        relation = {"at least": "at most", "at most": "at least"}.get(relation, relation)
    (name, number, _, _), (other_name, other_number, other, _) = clauses
    verb = {"equal": "equal", "broadcast": "match", "multiple of": "be a multiple of"}.get(
        relation, f"be {relation}"
    )
    target = other_number if isinstance(other, int) else f"{other_name.rstrip(',')}, which is {other_number}"
    return f"{name} is {number}, but must {verb} {target}"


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
    return f"does not work at that size; the nearest that {'do are' if option.sizes[1:] else 'does is'} {listed(option.sizes)}"


def _suggestion(scene: Scene, option: Option) -> str:
    along = listed((f"{axis} = {size}" for axis, size in option.along.items()), limit=3)
    return f"the shapes fit with {listed(option.group, limit=3)} = {listed(option.sizes, 'or')}{f', and {along}' if along else ''}"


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
    advice = [_suggestion(scene, option)]
    repairs = []
    if constants:
        headline += ", which was baked in at export"
        label = name or f"axis{axis.axis}"
        advice.append(f"or free it: whynx fix MODEL --dynamic {axis.name}:{axis.axis}={label} -o FIXED")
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


def _shape_origin(scene: Scene, operand: Any) -> list[Note]:
    inputs = [each.name for each in scene.history.inputs_behind(operand)]
    birth = scene.history.parentage(operand)
    made = getattr(birth, "node", None)
    if made is None:
        return scene.input_notes(inputs)
    reads = listed(
        (scene.history.describe(o) for o in getattr(birth, "operands", ()) if o is not None), limit=3
    )
    return [*scene.input_notes(inputs), Note("made by", f"{node_name(made)}{', on ' * bool(reads)}{reads}")]


def bad_rank(scene: Scene, fault: BadRank) -> Diagnostic:
    least, most = fault.least, fault.most
    wanted = (
        str(least)
        if least == most
        else f"at least {least}"
        if most is None
        else f"{least} to {most}"
        if least
        else f"at most {most}"
    )
    like = "" if fault.like is None else f", to go with {scene.name_of(fault.like)}"
    name, rank = scene.name_of(fault.operand), fault.operand.ndim
    advice = []
    if name in scene.history.feeds and rank == least - 1 and scene.outputs:
        advice.append(f"if it lacks the batch axis: feeds[{name!r}] = np.expand_dims(feeds[{name!r}], 0)")
    return scene.diagnostic(
        BAD_RANK,
        f"{name} has {counted(rank, 'axis', 'axes')}, but {scene.node_name} needs {wanted}{like}",
        _shape_origin(scene, fault.operand),
        help=advice,
        facts={"rank": rank, "least": least, "most": most},
    )


def bad_axis(scene: Scene, fault: BadAxis) -> Diagnostic:
    traced = scene.sizes.trace(fault.axis)
    subject = str(traced.formula) if isinstance(traced.formula, Expr) else size_name(scene, fault.axis)
    name = scene.name_of(fault.operand) if fault.rank == fault.operand.ndim else "the result"
    reason = (
        "that axis is named twice" if fault.repeated else f"{name} has {counted(fault.rank, 'axis', 'axes')}"
    )
    allowed = f"{-fault.rank} to {fault.rank - 1}" if fault.rank else "no axis"
    return scene.diagnostic(
        BAD_AXIS,
        f"{subject} is {_number(scene, fault.axis)} at {scene.node_name}, but {reason}",
        dict.fromkeys(
            [*scene.input_notes(item.name for item in traced.free), *_shape_origin(scene, fault.operand)]
        ),
        [Note("allowed", f"{allowed}, each once" if fault.repeated else allowed)],
        facts={"rank": fault.rank},
        source=next(iter(traced.free), None),
    )
