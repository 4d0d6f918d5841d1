"""Elementwise operators as the expressions that kernels compute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from whynx import codegen as cg
from whynx.kernels.expressions import Expression, apply, cast, literal, operand, where
from whynx.ops.private.chains import Link
from whynx.ops.registry import PRIVATE
from whynx.rewrites import TypedGraph
from whynx.rewrites.typed import is_plain
from whynx.shapes import DType, Info

# Takes the operator, the result's type and the operands. Raises TypeError for what no kernel computes.
Formula = Callable[..., Expression]

_SAME_MEANING = {
    **{
        name: name.lower()
        for name in [
            "Abs",
            "Acos",
            "Acosh",
            "Add",
            "And",
            "Asin",
            "Asinh",
            "Atan",
            "Atanh",
            "Ceil",
            "Cos",
            "Cosh",
            "Div",
            "Equal",
            "Erf",
            "Exp",
            "Floor",
            "Greater",
            "Less",
            "Log",
            "Mish",
            "Mul",
            "Neg",
            "Not",
            "Or",
            "Reciprocal",
            "Relu",
            "Round",
            "Sigmoid",
            "Sign",
            "Sin",
            "Sinh",
            "Softplus",
            "Softsign",
            "Sqrt",
            "Sub",
            "Tan",
            "Tanh",
            "Xor",
        ]
    },
    "BitwiseAnd": "and",
    "BitwiseNot": "not",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
    "IsNaN": "is_nan",
    "LessOrEqual": "less_equal",
}


def _plain(name: str, operator: Any, to: cg.Scalar, *operands: Expression) -> Expression:
    if getattr(operator, "axis", None) is not None:
        raise TypeError("broadcasting as before opset 7")
    return apply(name, *operands)


def _in_float32(formula: Callable[..., Expression]) -> Formula:
    """For operators that round a narrow type only once, and take attributes that it could not hold."""
    return lambda op, to, *operands: cast(formula(op, *(cast(x, to.computed_as) for x in operands)), to)


def _power(operator: Any, to: cg.Scalar, base: Expression, exponent: Expression) -> Expression:
    if exponent.operation == "literal" and to.is_float and np.float32(exponent.number) == exponent.number:
        wide = cast(base, to.computed_as)
        return cast(_plain("pow", operator, to, wide, literal(exponent.number, wide.scalar)), to)
    return _plain("pow", operator, to, base, exponent)


def _clip(operator: Any, to: cg.Scalar, x: Expression, *limits: Expression | None) -> Expression:
    for name, limit in zip(("max", "min"), operator.limits(Info(np.dtype(_numpy_name(to))), *limits)):
        if isinstance(limit, Expression):  # a limit that is NaN limits nothing
            x = where(apply("greater", *((limit, x) if name == "max" else (x, limit))), limit, x)
        elif limit is not None:
            x = apply(name, x, limit)
    return x


def _numpy_name(scalar: cg.Scalar) -> str:
    return next(name for name, each in cg.scalars.SCALARS.items() if each == scalar)


def _is_infinite(operator: Any, to: cg.Scalar, x: Expression) -> Expression:
    signs = (literal(bool(wanted), to) for wanted in (operator.detect_positive, operator.detect_negative))
    return apply("and", apply("is_inf", x), where(apply("greater", x, 0), *signs))


def _leaky(operator: Any, to: cg.Scalar, x: Expression, slope: Expression) -> Expression:
    if operator.version < 7:
        raise TypeError("a slope for each channel")
    return apply("leaky_relu", x, slope)


def _encode(operator: Any, to: cg.Scalar, steps: Expression, zero: Expression | None = None) -> Expression:
    codes, limits = apply("round", steps), np.iinfo(operator.to)
    codes = codes if zero is None else apply("add", codes, zero)
    for test, limit in (("greater", literal(limits.min)), ("less", literal(limits.max))):
        codes = where(apply(test, codes, limit), codes, limit)
    return cast(cast(codes, cg.i32), to)


def _fold(name: str, *operands: Expression) -> Expression:
    return reduce(partial(apply, name), operands)


FORMULAS: dict[str, Formula] = {
    **{op_type: partial(_plain, name) for op_type, name in _SAME_MEANING.items()},
    "BitShift": lambda op, to, x, y: _plain(f"shift_{op.direction.lower()}", op, to, x, y),
    "Cast": lambda op, to, x: cast(x, to),
    "Celu": _in_float32(lambda op, x: apply("celu", x, op.alpha)),
    "Clip": _clip,
    "Elu": _in_float32(lambda op, x: apply("elu", x, op.alpha)),
    "Encode": _encode,
    "Gelu": lambda op, to, x: apply("gelu_tanh" if op.approximate == "tanh" else "gelu", x),
    "HardSigmoid": _in_float32(lambda op, x: apply("hard_sigmoid", x, op.alpha, op.beta)),
    "IsInf": _is_infinite,
    "LeakyRelu": _in_float32(lambda op, x: apply("leaky_relu", x, op.alpha)),
    "Max": lambda op, to, *operands: _fold("max", *operands),
    "Mean": _in_float32(lambda op, *operands: apply("div", _fold("add", *operands), len(operands))),
    "Min": lambda op, to, *operands: _fold("min", *operands),
    "Mod": lambda op, to, x, y: _plain("fmod" if op.fmod else "mod", op, to, x, y),
    "PRelu": _leaky,
    "Pow": _power,
    "Selu": _in_float32(lambda op, x: apply("mul", apply("elu", x, op.alpha), op.gamma)),
    "Sum": _in_float32(lambda op, *operands: _fold("add", *operands)),
    "Swish": _in_float32(lambda op, x: apply("mul", x, apply("sigmoid", apply("mul", x, op.alpha)))),
    "ThresholdedRelu": _in_float32(lambda op, x: apply("thresholded_relu", x, op.alpha)),
    "Where": lambda op, to, *operands: where(*operands),
}


def scalar_of(dtype: DType) -> cg.Scalar:
    scalar = cg.scalar_of(dtype)
    if scalar is None:
        raise TypeError(f"no lanes of {dtype}")
    return scalar


def chain_expression(
    links: Sequence[Link], inputs: Sequence[Expression], infos: Sequence[Info]
) -> Expression:
    """The last link's result. `inputs` stand for the chain's operands, which `infos` describe."""
    parts = list(inputs)
    for operator, numbers, dtype in links:
        operands = [None if number is None else parts[number] for number in numbers]
        if operator.signature.op_type == "Pow" and (number := numbers[1]) is not None and number < len(infos):
            content = infos[number].content  # a known exponent turns the power into products
            if infos[number].is_constant and content is not None and content.size == 1:
                operands[1] = literal(content.item(), parts[number].scalar)
        if operator.signature.op_type == "Clip":  # known limits need no test for NaN
            operands[1:] = [
                _usual_limit(part, infos[number])
                if part and number is not None and number < len(infos)
                else part
                for part, number in zip(operands[1:], numbers[1:])
            ]
        parts.append(FORMULAS[operator.signature.op_type](operator, scalar_of(dtype), *operands))
    return parts[-1]


def _usual_limit(limit: Expression, info: Info) -> Expression:
    """A literal for the limits of ReLU6 and its kin. Others vary from node to node, and stay operands."""
    content = info.content if info.is_constant and info.size == 1 else None
    return (
        literal(content.item(), limit.scalar)
        if content is not None and content.item() in (-1, 0, 1, 6)
        else limit
    )


def has_formula(graph: TypedGraph, node: ir.Node) -> bool:
    if node.domain not in ("", PRIVATE) or node.op_type not in FORMULAS:
        return False
    present = [value for value in node.inputs if value is not None]
    infos, result = [graph.info(value) for value in present], graph.info(node.outputs[0])
    if not all(map(is_plain, (*infos, result))) or any(info.ndim > result.ndim for info in infos):
        return False
    numbers = tuple(None if value is None else present.index(value) for value in node.inputs)
    try:
        inputs = [operand(number, scalar_of(info.dtype)) for number, info in enumerate(infos)]
        chain_expression([Link(graph.operator(node), numbers, result.dtype)], inputs, infos)
    except TypeError:
        return False
    return True
