"""Arithmetic that is written once, in Python, and runs on numbers, on arrays or as CUDA C.

A `Symbol` stands for a value in a kernel. Whatever is done to one adds a line of C to its
`Formula`, and gives the symbol of the result. The functions here take symbols, arrays and numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

__all__ = ["cos", "exp", "floor", "log", "maximum", "minimum", "sqrt", "where"]

Value: TypeAlias = Any
"""A number, a NumPy array or a Symbol."""


class Formula:
    """Lines that run `once` a block, in float64, and lines that run for `each` element."""

    def __init__(self) -> None:
        self.once: list[str] = []
        self.each: list[str] = []
        self.handed_over: dict[str, int] = {}

    def shared(self, code: str) -> Symbol:
        return Symbol(self, code, varies=False)

    def for_each(self, code: str) -> Symbol:
        return Symbol(self, code, varies=True)

    def apply(self, template: str, *operands: Value) -> Symbol:
        varies = any(isinstance(x, Symbol) and x.varies for x in operands)
        expression = template.format(*(self._spell(x, varies) for x in operands))
        name = f"v{len(self.once) + len(self.each)}"
        lines, kind = (self.each, "real") if varies else (self.once, "double")
        lines.append(f"const {kind} {name} = {expression};")
        return Symbol(self, name, varies)

    def assign(self, place: str, value: Value) -> None:
        self.each.append(f"{place} = {self._spell(value, varies=True)};")

    def constants(self) -> dict[str, Any]:
        handing = [f"once[{slot}] = {code};" for code, slot in self.handed_over.items()]
        return {
            "ONCE": " ".join(self.once + handing),
            "ONCE_COUNT": len(handing),
            "FOR_EACH": " ".join(self.each),
        }

    def _spell(self, value: Value, varies: bool) -> str:
        if not isinstance(value, Symbol):
            number = float(value)
            code = repr(number) if math.isfinite(number) else f"{np.sign(number)} / 0.0"
            return f"{'real' if varies else 'double'}({code})"
        if varies and not value.varies:
            return f"once[{self.handed_over.setdefault(value.code, len(self.handed_over))}]"
        return value.code


def _operator(template: str) -> Callable[..., Symbol]:
    return lambda self, *others: self.formula.apply(template, self, *others)


@dataclass(eq=False)
class Symbol:
    formula: Formula
    code: str
    varies: bool

    __array_ufunc__ = None
    __add__ = __radd__ = _operator("{0} + {1}")
    __mul__ = __rmul__ = _operator("{0} * {1}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __pow__, __rpow__ = _operator("pow({0}, {1})"), _operator("pow({1}, {0})")
    __lt__, __le__ = _operator("{0} < {1}"), _operator("{0} <= {1}")
    __gt__, __ge__ = _operator("{0} > {1}"), _operator("{0} >= {1}")
    __eq__, __ne__ = _operator("{0} == {1}"), _operator("{0} != {1}")  # type: ignore[assignment]
    __neg__, __abs__ = _operator("-{0}"), _operator("fabs({0})")

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a value. Use optim.formula.where.")


def _function(template: str, on_arrays: Callable[..., Any]) -> Callable[..., Value]:
    def function(*operands: Value) -> Value:
        for operand in operands:
            if isinstance(operand, Symbol):
                return operand.formula.apply(template, *operands)
        result = on_arrays(*operands)
        # As a NumPy scalar, a result would turn float32 arrays into float64.
        return result if result.ndim else result.item()

    return function


sqrt = _function("sqrt({0})", np.sqrt)
exp = _function("exp({0})", np.exp)
log = _function("log({0})", np.log)
cos = _function("cos({0})", np.cos)
floor = _function("floor({0})", np.floor)
where = _function("{0} ? {1} : {2}", np.where)
# As NumPy's do, these let NaN through.
maximum = _function("{0} > {1} || {0} != {0} ? {0} : {1}", np.maximum)
minimum = _function("{0} < {1} || {0} != {0} ? {0} : {1}", np.minimum)
