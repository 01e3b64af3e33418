"""Power systems from PSS/E files, as equations."""

from parinv.grid.assembly import LOAD_NOISE, Assembly, Meters
from parinv.grid.case import RawCase
from parinv.grid.dyr import Dynamics, read_dyr
from parinv.grid.kinds import declared, kind_of
from parinv.grid.machines import Machine, machines_of
from parinv.grid.power_flow import PowerFlow, solve_power_flow
from parinv.grid.raw import read_raw
from parinv.grid.rest import resting

__all__ = [
    "LOAD_NOISE",
    "Assembly",
    "Dynamics",
    "Machine",
    "Meters",
    "PowerFlow",
    "RawCase",
    "declared",
    "kind_of",
    "machines_of",
    "read_dyr",
    "read_raw",
    "resting",
    "solve_power_flow",
]
