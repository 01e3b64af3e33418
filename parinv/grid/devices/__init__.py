"""The dynamic models of a DYR file. To add one, write its equations and give it a line in its role's `MODELS`.

All is in per unit on the machine's base, with `speed` the deviation from 1.
"""

from parinv.grid.devices import converters, exciters, governors, rectifiers, rotors, stabilisers
from parinv.grid.devices.model import ROLES, DeviceModel

MODELS = {
    name: model
    for family in (rotors, exciters, rectifiers, governors, stabilisers, converters)
    for name, model in family.MODELS.items()
}

__all__ = ["MODELS", "ROLES", "DeviceModel"]
