"""The dynamic models of a DYR file. To add one, write its equations and give it a line in `MODELS`.

A machine returns its current into the network, an exciter the field voltage, and a governor the torque. All is in per
unit on the machine's base, with `speed` the deviation from 1. As usual in stability studies, the stator's equations
take the speed as 1, so that torque and power are equal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import sympy

from parinv.dynamics.system import Expression
from parinv.grid.unit import Phasor, Unit


def _rotor(u: Unit, rest: Expression, emf: Phasor, reactance: Expression) -> Phasor:
    """The swing of a rotor that starts at the angle `rest`, with an `emf` behind the stator; the current in d and q."""
    angle = u.at_rest("delta", rest)
    size = u.at_rest("impedance_squared", u.ZR**2 + reactance**2)
    current = emf.plus(u.voltage.to_rotor(angle).times(-1)).times(u.ZR / size, -reactance / size)
    real, imag = u.current_at_rest
    terminal = u.voltage_at_rest.real * real + u.voltage_at_rest.imag * imag
    u.at_rest("torque0", terminal + u.ZR * (real**2 + imag**2))
    speed = u.at_rest("speed", 0)
    if u.H != 0:
        u.rates["delta"] = u.radians_per_second * speed
        u.rates["speed"] = (u.torque - emf.real * current.real - emf.imag * current.imag - u.D * speed) / (2 * u.H)
    return current


def gencls(u: Unit) -> Phasor:
    """A constant voltage behind the RAW file's source impedance. With H = 0 it is an infinite bus."""
    emf = u.voltage_at_rest.plus(u.current_at_rest.times(u.ZR, u.ZX))
    behind = Phasor(0, u.at_rest("emf", emf.magnitude))
    return _rotor(u, sympy.atan2(emf.imag, emf.real), behind, u.ZX).to_network(u.delta)


def genrou(u: Unit) -> Phasor:
    """A round rotor with two windings on each axis, and saturation of the subtransient flux."""
    saturation = u.saturation("flux", (1.0, u.S10), (1.2, u.S12))
    d1, q1 = (u.at_rest(name, (u.Xdpp - u.Xl) / (x - u.Xl)) for name, x in (("d1", u.Xdp), ("q1", u.Xqp)))
    d2, q2 = (u.at_rest(name, (x - u.Xdpp) / (x - u.Xl) ** 2) for name, x in (("d2", u.Xdp), ("q2", u.Xqp)))
    q_over_d = u.at_rest("q_over_d", (u.Xq - u.Xl) / (u.Xd - u.Xl))

    behind = u.voltage_at_rest.plus(u.current_at_rest.times(u.ZR, u.Xdpp))
    saturated = u.at_rest("saturated0", saturation(behind.magnitude) / behind.magnitude)
    axis = behind.times(1 + saturated * q_over_d).plus(u.current_at_rest.times(0, u.Xq - u.Xdpp))
    angle = u.at_rest("delta0", sympy.atan2(axis.imag, axis.real))
    (e_d, e_q), (i_d, i_q) = behind.to_rotor(angle), u.current_at_rest.to_rotor(angle)
    u.at_rest("field0", e_q * (1 + saturated) + (u.Xd - u.Xdpp) * i_d)
    eq, ed = u.at_rest("eq", e_q + (u.Xdp - u.Xdpp) * i_d), u.at_rest("ed", e_d - (u.Xqp - u.Xdpp) * i_q)
    kd, kq = u.at_rest("kd", eq - (u.Xdp - u.Xl) * i_d), u.at_rest("kq", ed + (u.Xqp - u.Xl) * i_q)

    emf = Phasor(q1 * ed + (1 - q1) * kq, d1 * eq + (1 - d1) * kd)
    i_d, i_q = current = _rotor(u, angle, emf, u.Xdpp)
    saturated = saturation(emf.magnitude) / emf.magnitude
    u.rates |= {
        "eq": (u.field - eq - (u.Xd - u.Xdp) * (d2 * (eq - kd) + d1 * i_d) - saturated * emf.imag) / u.Tdop,
        "ed": (-ed - (u.Xq - u.Xqp) * (q2 * (ed - kq) - q1 * i_q) - saturated * q_over_d * emf.real) / u.Tqop,
        "kd": (eq - kd - (u.Xdp - u.Xl) * i_d) / u.Tdopp,
        "kq": (ed - kq + (u.Xqp - u.Xl) * i_q) / u.Tqopp,
    }
    return current.to_network(u.delta)


def dc_exciter(u: Unit, supply: Expression = 1) -> Expression:
    """A regulator that drives a rotating exciter, with rate feedback. Its limits are multiplied by `supply`."""
    saturation = u.saturation("exciter", (u.E1, u.SE1), (u.E2, u.SE2))
    # As in PSS/E, KE = 0 asks for the value that leaves the regulator at 0, and VRMAX = 0 for the one that holds E2.
    ke = u.KE or u.at_rest("self_excitation", -saturation(u.field0) / u.field0)
    limits = None  # if the record gives neither a limit nor the means to find one
    if u.VRMAX or u.E2 * (u.SE2 + u.KE):
        ceiling = u.VRMAX or u.at_rest("ceiling", (u.SE2 + (ke + sympy.Abs(ke)) / 2) * u.E2)
        limits = (u.VRMIN if u.VRMAX else -ceiling) * supply, ceiling * supply
    drive = u.at_rest("regulator0", ke * u.field0 + saturation(u.field0))
    field, terminal = u.at_rest("efd", u.field0), u.voltage_at_rest.magnitude
    error = u.at_rest("reference", terminal + drive / u.KA) - u.lag("sensed", u.voltage.magnitude, u.TR, terminal)
    error -= u.washout("feedback", field, u.KF, u.TF, u.field0)
    regulator = u.lag(
        "regulator", u.KA * u.lead_lag("compensator", error, u.TC, u.TB, drive / u.KA), u.TA, drive, limits
    )
    u.rates["efd"] = (regulator - ke * field - saturation(field)) / u.TE
    return field


def exdc2(u: Unit) -> Expression:
    """Fed from the terminals, and driven by the shaft."""
    return dc_exciter(u, supply=u.voltage.magnitude) * (1 + u.speed)


def sexs(u: Unit) -> Expression:
    error = u.at_rest("reference", u.voltage_at_rest.magnitude + u.field0 / u.K) - u.voltage.magnitude
    reduced = u.lead_lag("compensator", error, u.TATB * u.TB, u.TB, u.field0 / u.K)
    return u.lag("efd", u.K * reduced, u.TE, u.field0, (u.EMIN, u.EMAX))


def tgov1(u: Unit) -> Expression:
    valve = u.lag("valve", u.torque0 - u.speed / u.R, u.T1, u.torque0, (u.VMIN, u.VMAX))
    return u.lead_lag("reheater", valve, u.T2, u.T3, u.torque0) - u.Dt * u.speed


@dataclass(frozen=True)
class DeviceModel:
    role: Literal["machine", "exciter", "governor"]
    declare: Callable[[Unit], Expression]
    record: str
    """Its parameters, in the order of the file. A ! marks one that must be positive, a + one that may not be negative,
    and a ? one whose value of 0 changes the equations."""
    lacks: tuple[str, ...] = ()
    """Parameters of its declaration that are always 0."""

    @property
    def parameters(self) -> list[str]:
        return [word.rstrip("!+?") for word in self.record.split()]

    def marked(self, mark: str) -> list[str]:
        return [word.rstrip("!+?") for word in self.record.split() if mark in word]


_DC_EXCITER = "VRMAX? VRMIN KE? TE! KF+? TF+ SWITCH E1+? SE1+? E2+? SE2+?"
_COMPENSATED = f"TR+? KA! TA+? TB+? TC+ {_DC_EXCITER}"

MODELS = {
    "GENCLS": DeviceModel("machine", gencls, "H+? D"),
    "GENROU": DeviceModel("machine", genrou, "Tdop! Tdopp! Tqop! Tqopp! H! D Xd! Xq! Xdp! Xqp! Xdpp! Xl+ S10+? S12+?"),
    "IEEET1": DeviceModel("exciter", dc_exciter, f"TR+? KA! TA+? {_DC_EXCITER}", lacks=("TB", "TC")),
    "IEEEX1": DeviceModel("exciter", dc_exciter, _COMPENSATED),
    "ESDC1A": DeviceModel("exciter", dc_exciter, _COMPENSATED),
    "EXDC2": DeviceModel("exciter", exdc2, _COMPENSATED),
    "SEXS": DeviceModel("exciter", sexs, "TATB+ TB+? K! TE+? EMIN EMAX"),
    "TGOV1": DeviceModel("governor", tgov1, "R! T1+? VMAX VMIN T2 T3+? Dt"),
}
