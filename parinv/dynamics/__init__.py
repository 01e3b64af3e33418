"""Differential-algebraic equations, compiled into an ensemble integrator with its tangent and adjoint."""

from parinv.dynamics.ensemble import Draws
from parinv.dynamics.ensemble import Ensemble
from parinv.dynamics.forcing import Process
from parinv.dynamics.initial import Start
from parinv.dynamics.initial import modes
from parinv.dynamics.integrator import SCHEMES
from parinv.dynamics.integrator import Integrator
from parinv.dynamics.integrator import Paths
from parinv.dynamics.kernels import Kernels
from parinv.dynamics.system import Part
from parinv.dynamics.system import System
from parinv.dynamics.system import non_windup
from parinv.dynamics.timeline import Timeline

__all__ = [
    "SCHEMES",
    "Draws",
    "Ensemble",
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
]
