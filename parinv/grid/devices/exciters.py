"""Exciters. Each gives the `field` voltage, and has a `reference` in per unit of the terminal voltage."""

import sympy

from parinv.dynamics.system import Expression
from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import Blocks


def voltage_error(u: Blocks, rest: Expression) -> Expression:
    """The reference, less the sensed voltage."""
    return u.at_rest("reference", u.terminal0 + rest) - u.lag("sensed", u.terminal, u.TR, u.terminal0)


def _dc_exciter(u: Blocks, supply: Expression = 1) -> Expression:
    """A regulator that drives a rotating exciter, with rate feedback. Its limits are multiplied by `supply`."""
    saturation = u.saturation("iron", (u.E1, u.SE1), (u.E2, u.SE2))
    # As in PSS/E, KE = 0 asks for the value that leaves the regulator at 0, and VRMAX = 0 for the one that holds E2.
    ke = u.KE or u.at_rest("self_excitation", -saturation(u.field0) / u.field0)
    limits = None  # if the record gives neither a limit nor the means to find one
    if u.VRMAX or u.E2 * (u.SE2 + u.KE):
        ceiling = u.VRMAX or u.at_rest("ceiling", (u.SE2 + (ke + sympy.Abs(ke)) / 2) * u.E2)
        limits = (u.VRMIN if u.VRMAX else -ceiling) * supply, ceiling * supply
    drive = u.at_rest("regulator0", ke * u.field0 + saturation(u.field0))
    field = u.at_rest("efd", u.field0)
    error = voltage_error(u, drive / u.KA) + u.take("stabilising") - u.washout("feedback", field, u.KF, u.TF, u.field0)
    compensated = u.lead_lag("compensator", error, u.TC, u.TB, drive / u.KA)
    regulator = u.lag("regulator", u.KA * compensated, u.TA, drive, limits)
    return u.move(field, (regulator - ke * field - saturation(field)) / u.TE)


def esdc1a(u: Blocks) -> None:
    u.give(field=_dc_exciter(u))


def exdc2(u: Blocks) -> None:
    """Fed from the terminals, and driven by the shaft."""
    u.give(field=_dc_exciter(u, supply=u.terminal) * (1 + u.speed))


def sexs(u: Blocks) -> None:
    error = voltage_error(u, u.field0 / u.K) + u.take("stabilising")
    reduced = u.lead_lag("compensator", error, u.TATB * u.TB, u.TB, u.field0 / u.K)
    u.give(field=u.lag("efd", u.K * reduced, u.TE, u.field0, (u.EMIN, u.EMAX)))


_DC = "VRMAX? VRMIN KE? TE! KF+? TF+ SWITCH= E1+? SE1+? E2+? SE2+?"
_COMPENSATED = f"TR+? KA! TA+? TB+? TC+ {_DC}"

MODELS = {
    "IEEET1": DeviceModel("exciter", esdc1a, f"TR+? KA! TA+? {_DC}", lacks=("TB", "TC"), needs="KF/TF"),
    "IEEEX1": DeviceModel("exciter", esdc1a, _COMPENSATED, needs="KF/TF TC/TB"),
    "ESDC1A": DeviceModel("exciter", esdc1a, _COMPENSATED, needs="KF/TF TC/TB"),
    "EXDC2": DeviceModel("exciter", exdc2, _COMPENSATED, needs="KF/TF TC/TB"),
    "SEXS": DeviceModel("exciter", sexs, "TATB+ TB+? K! TE+? EMIN EMAX", lacks=("TR",)),
}
