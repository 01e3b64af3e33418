"""The reference solver's equations, as a compiled system."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import sympy
import three_bus

from parinv.dynamics import Integrator, Kernels, System

NAMES = [f"x{number}" for number in range(1, 16)]


def symbolic_sides(x, p, q):
    symbolic = SimpleNamespace(array=list, sin=sympy.sin, cos=sympy.cos, exp=sympy.exp, sqrt=sympy.sqrt)
    with patch.object(three_bus, "np", symbolic):
        return three_bus.rhs(x, p, q)


def system(outputs=NAMES, parameters=("m",)):
    """`damping` and `gain` scale two of its equations, to give it several parameters."""
    x = sympy.symbols(NAMES)
    m, damping, gain, p, q = sympy.symbols("m damping gain P Q")
    sides = symbolic_sides(x, p, q)
    sides[1] = (sides[1] - damping * (x[1] - three_bus.X0[1])) * 23.64 / m
    sides[6] *= gain
    return System.of_equations(
        dict(zip(x[:7], sides[:7], strict=True)),
        dict(zip(x[7:], sides[7:], strict=True)),
        {name: sympy.Symbol(name) for name in outputs},
        parameters=parameters,
        inputs=[p, q],
        constants={name: value for name, value in {"damping": 0.0, "gain": 1.0}.items() if name not in parameters},
    )


def integrator(scheme="backward-euler", **options):
    equations = system(**options)
    typical = np.concatenate([three_bus.X0, np.ones(len(equations.parameters)), [1.25, 0.5, 0.0]])
    return Integrator(Kernels(equations), scheme, typical)
