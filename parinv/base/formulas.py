"""Formulas from job files. They are parsed against a whitelist and interpreted, never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from parinv.base.errors import InputError

MAX_LENGTH = 20_000
MAX_DEPTH = 200

NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "ln": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "atan2": np.arctan2,
    "min": np.minimum,
    "max": np.maximum,
}
_TWO_ARGUMENTS = {"atan2", "min", "max"}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")


@dataclass(frozen=True)
class _Call:
    function: str | Callable[..., Any]
    arguments: tuple["_Node", ...]


_Node = float | str | _Call


def names_in(text: str | float) -> set[str]:
    """Every word of a formula, whether it is known or not."""
    return set(_NAME.findall(str(text)[:MAX_LENGTH]))


class Formula:
    """An arithmetic expression in named variables. `where` names its place in the job, for messages."""

    def __init__(self, text: str | float, variables: Collection[str], where: str = "formula") -> None:
        self.text, self.where, self._variables = str(text), where, variables
        self.names: set[str] = set()
        """The variables that it uses."""
        if len(self.text) > MAX_LENGTH:
            raise self._error(f"it is longer than the limit of {MAX_LENGTH:,} characters")
        # Python's parser sees numbered names, so that a variable may be called lambda.
        self._words = _NAME.findall(self.text)
        numbers = iter(range(len(self._words)))
        source = _NAME.sub(lambda _: f"_{next(numbers)}", " ".join(self.text.split()))
        if "#" in source:
            raise self._error("'#' is not allowed")
        try:
            tree = ast.parse(source.replace("^", "**").replace("−", "-"), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error("it is not a formula; look for unbalanced brackets or a missing *") from None
        self._root = self._translate(tree.body, depth=0)

    def evaluate(
        self,
        values: Mapping[str, Any],
        functions: Mapping[str, Callable[..., Any]] = NUMPY_FUNCTIONS,
        number: Callable[[float], Any] = float,
    ) -> Any:
        """Interpret it on arrays or, given their `functions` and `number` type, on symbols."""

        def value_of(node: _Node) -> Any:
            if isinstance(node, _Call):
                function = functions[node.function] if isinstance(node.function, str) else node.function
                return function(*map(value_of, node.arguments))
            return values[node] if isinstance(node, str) else number(node)

        with np.errstate(all="ignore"):
            return value_of(self._root)

    def _translate(self, node: ast.expr, depth: int) -> _Node:
        if depth > MAX_DEPTH:
            raise self._error(f"it nests deeper than the limit of {MAX_DEPTH} operations")
        match node:
            case ast.Constant(value=int() | float()):
                return self._finite(float(str(node.value)))
            case ast.Name():
                return self._variable(self._word(node))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], [operand], depth)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._call(_OPERATORS[type(op)], [left, right], depth)
            case ast.Call(func=ast.Name() as callee, args=arguments, keywords=[]):
                name = self._word(callee).lower()
                if name not in NUMPY_FUNCTIONS:
                    raise self._error(f"unknown function '{name}'; the functions are {', '.join(NUMPY_FUNCTIONS)}")
                count = 2 if name in _TWO_ARGUMENTS else 1
                if len(arguments) != count:
                    raise self._error(f"{name} takes {count} argument(s), not {len(arguments)}")
                return self._call(name, arguments, depth)
            case ast.Tuple():
                raise self._error("it has a stray comma; write decimals with a point")
        raise self._error("only numbers, names, + - * / ^ and functions such as sin(x) are allowed")

    def _word(self, node: ast.Name) -> str:
        if not re.fullmatch(r"_\d+", node.id):
            raise self._error("it is not a formula; look for a missing *")
        return self._words[int(node.id[1:])]

    def _variable(self, name: str) -> _Node:
        if name in self._variables:
            self.names.add(name)
            return name
        if name == "pi":
            return math.pi
        raise self._error(f"unknown name '{name}'; the names here are {', '.join([*self._variables, 'pi'][:40])}")

    def _call(self, function: str | Callable[..., Any], operands: list[ast.expr], depth: int) -> _Node:
        arguments = tuple(self._translate(operand, depth + 1) for operand in operands)
        if not all(isinstance(argument, float) for argument in arguments):
            return _Call(function, arguments)
        # Constants are folded in floating point, so that 9^9^9 cannot keep a symbolic library busy.
        with np.errstate(all="ignore"):
            folded = (NUMPY_FUNCTIONS[function] if isinstance(function, str) else function)(*np.array(arguments))
        return self._finite(float(folded))

    def _finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise self._error("a constant in it is not a finite number")
        return value

    def _error(self, cause: str) -> InputError:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        return InputError(f"{self.where} = {shown!r}: {cause}")
