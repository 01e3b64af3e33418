"""Differential-algebraic equations, compiled into an ensemble integrator with its tangent and adjoint."""

from parinv.dynamics.ensemble import Ensemble
from parinv.dynamics.forcing import ForcingDraws, Process
from parinv.dynamics.initial import Start, modes, participation
from parinv.dynamics.integrator import SCHEMES, Integrator, Paths
from parinv.dynamics.kernels import Kernels
from parinv.dynamics.system import Part, System, non_windup
from parinv.dynamics.timeline import Timeline

__all__ = [
    "SCHEMES",
    "Ensemble",
    "ForcingDraws",
    "Integrator",
    "Kernels",
    "Part",
    "Paths",
    "Process",
    "Start",
    "System",
    "Timeline",
    "modes",
    "non_windup",
    "participation",
]
