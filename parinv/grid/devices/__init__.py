"""The dynamic models of a DYR file. To add one, write its equations and give it a line in its role's `MODELS`.

All is in per unit on the machine's base, with `speed` the deviation from 1.
"""

from parinv.grid.devices import exciters, governors, rotors
from parinv.grid.devices.model import ROLES, DeviceModel

MODELS = rotors.MODELS | exciters.MODELS | governors.MODELS

__all__ = ["MODELS", "ROLES", "DeviceModel"]
