"""DC exciters and simple ones.

Every exciter gives the `field` voltage, and has a `reference` in per unit of the terminal voltage.
"""

import sympy

from parinv.dynamics.system import Expression
from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import Blocks


def voltage_error(u: Blocks, rest: Expression) -> Expression:
    """The reference, less the sensed voltage."""
    return u.at_rest("reference", u.terminal0 + rest) - u.lag("sensed", u.terminal, u.TR, u.terminal0)


def _dc_exciter(u: Blocks, supply: Expression = 1, feedback: Expression = None) -> Expression:
    """A regulator that drives a rotating exciter, with rate feedback. Its limits are multiplied by `supply`.

    The `feedback` is from the field voltage, unless another is given.
    """
    saturation = u.saturation("iron", (u.E1, u.SE1), (u.E2, u.SE2))
    # As in PSS/E, KE = 0 asks for the value that leaves the regulator at 0, and VRMAX = 0 for the one that holds E2.
    ke = u.KE or u.at_rest("self_excitation", -saturation(u.field0) / u.field0)
    limits = None  # if the record gives neither a limit nor the means to find one
    if u.VRMAX or u.E2 * (u.SE2 + u.KE):
        ceiling = u.VRMAX or u.at_rest("ceiling", (u.SE2 + (ke + sympy.Abs(ke)) / 2) * u.E2)
        limits = (u.VRMIN if u.VRMAX else -ceiling) * supply, ceiling * supply
    drive = u.at_rest("regulator0", ke * u.field0 + saturation(u.field0))
    field = u.at_rest("efd", u.field0)
    if feedback is None:
        feedback = u.washout("feedback", field, u.KF, u.TF, u.field0)
    error = voltage_error(u, drive / u.KA) + u.take("stabilising") - feedback
    compensated = u.lead_lag("compensator", error, u.TC, u.TB, drive / u.KA)
    regulator = u.lag("regulator", u.KA * compensated, u.TA, drive, limits)
    u.give(regulator=regulator, regulator0=drive)
    return u.move(field, (regulator - ke * field - saturation(field)) / u.TE)


def esdc1a(u: Blocks) -> None:
    u.give(field=_dc_exciter(u))


def esdc2a(u: Blocks) -> None:
    u.give(field=_dc_exciter(u, supply=u.terminal))


def ieeet2(u: Blocks) -> None:
    """Its rate feedback is from the regulator, through a further lag."""
    feedback = u.at_rest("second_feedback", 0)
    u.give(field=_dc_exciter(u, feedback=feedback))
    if u.KF:
        rate = u.washout("feedback", u.take("regulator"), u.KF, u.TF1, u.take("regulator0"))
        u.move(feedback, (rate - feedback) / u.TF2)


def exdc2(u: Blocks) -> None:
    """Fed from the terminals, and driven by the shaft."""
    u.give(field=_dc_exciter(u, supply=u.terminal) * (1 + u.speed))


def sexs(u: Blocks) -> None:
    """Also SCRX, which is fed from the terminals if CSWITCH = 0."""
    supply, supply0 = (u.terminal, u.terminal0) if getattr(u, "CSWITCH", 1) == 0 else (1, 1)
    rest = u.field0 / supply0
    error = voltage_error(u, rest / u.K) + u.take("stabilising")
    reduced = u.lead_lag("compensator", error, u.TATB * u.TB, u.TB, rest / u.K)
    u.give(field=supply * u.lag("efd", u.K * reduced, u.TE, rest, (u.EMIN, u.EMAX)))


_DC = "VRMAX? VRMIN KE? TE! KF+? TF+ SWITCH= E1+? SE1+? E2+? SE2+?"
_COMPENSATED = f"TR+? KA! TA+? TB+? TC+ {_DC}"
_SIMPLE = "TATB+ TB+? K! TE+? EMIN EMAX"

MODELS = {
    "IEEET1": DeviceModel("exciter", esdc1a, f"TR+? KA! TA+? {_DC}", lacks=("TB", "TC"), needs="KF/TF"),
    "IEEEX1": DeviceModel("exciter", esdc1a, _COMPENSATED, needs="KF/TF TC/TB"),
    "ESDC1A": DeviceModel("exciter", esdc1a, _COMPENSATED, needs="KF/TF TC/TB"),
    "EXDC2": DeviceModel("exciter", exdc2, _COMPENSATED, needs="KF/TF TC/TB"),
    "ESDC2A": DeviceModel("exciter", esdc2a, _COMPENSATED, needs="KF/TF TC/TB"),
    "IEEET2": DeviceModel(
        "exciter",
        ieeet2,
        "TR+? KA! TA+? VRMAX? VRMIN KE? TE! KF+? TF1+ TF2+ E1+? SE1+? E2+? SE2+?",
        lacks=("TB", "TC"),
        needs="KF/TF1 KF/TF2",
    ),
    "SEXS": DeviceModel("exciter", sexs, _SIMPLE, lacks=("TR",)),
    "SCRX": DeviceModel("exciter", sexs, f"{_SIMPLE} CSWITCH# RCRFD~", lacks=("TR",), codes={"CSWITCH": (0, 1)}),
}
