"""Turbines and their governors. Each gives the `mechanical` power, and has a `reference` in per unit of power."""

from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import Blocks


def tgov1(u: Blocks) -> None:
    order = u.at_rest("reference", u.mechanical0) - u.speed / u.R
    valve = u.lag("valve", order, u.T1, u.mechanical0, (u.VMIN, u.VMAX))
    u.give(mechanical=u.lead_lag("reheater", valve, u.T2, u.T3, u.mechanical0) - u.Dt * u.speed)


MODELS = {
    "TGOV1": DeviceModel("governor", tgov1, "R! T1+? VMAX VMIN T2 T3+? Dt", needs="T2/T3"),
}
