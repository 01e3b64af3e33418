"""Synchronous machines. As usual in stability studies, the stator's equations take the speed as 1.

As in PSS/E, the torque that drives a rotor is the mechanical power, less that of the damping, over the speed.
"""

import math
from collections.abc import Callable

import sympy

from parinv.dynamics.system import Expression
from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import Blocks, Phasor


def _rotor(u: Blocks, rest: Expression, emf: Phasor, reactance: Expression) -> Phasor:
    """The swing of a rotor that starts at the angle `rest`, with an `emf` behind the stator; the current in d and q."""
    angle = u.at_rest("delta", rest)
    size = u.at_rest("impedance_squared", u.ZR**2 + reactance**2)
    current = emf.plus(u.voltage.to_rotor(angle).times(-1)).times(u.ZR / size, -reactance / size)
    real, imag = u.current_at_rest
    mechanical = u.awaited("mechanical", u.at_rest("mechanical0", u.power0.real + u.ZR * (real**2 + imag**2)))
    speed = u.at_rest("speed", 0)
    if u.H != 0:
        u.move(angle, u.radians_per_second * speed)
        u.move(speed, ((mechanical - u.D * speed) / (1 + speed) - emf.power(current).real) / (2 * u.H))
    real, imag = current.to_network(angle)
    u.give(ir=real, ii=imag, stabilising=sympy.S.Zero)
    return current


def gencls(u: Blocks) -> None:
    """A constant voltage behind the RAW file's source impedance. With H = 0 it is an infinite bus."""
    emf = u.voltage_at_rest.plus(u.current_at_rest.times(u.ZR, u.ZX))
    _rotor(u, sympy.atan2(emf.imag, emf.real), Phasor(0, u.at_rest("emf", emf.magnitude)), u.ZX)


def _round_rotor(u: Blocks, saturation: Callable[[Expression], Expression]) -> None:
    """Two windings on each axis. `saturation` gives S of the subtransient flux."""
    d1, q1 = (u.at_rest(name, (u.Xdpp - u.Xl) / (x - u.Xl)) for name, x in (("d1", u.Xdp), ("q1", u.Xqp)))
    d2, q2 = (u.at_rest(name, (x - u.Xdpp) / (x - u.Xl) ** 2) for name, x in (("d2", u.Xdp), ("q2", u.Xqp)))
    q_over_d = u.at_rest("q_over_d", (u.Xq - u.Xl) / (u.Xd - u.Xl))

    behind = u.voltage_at_rest.plus(u.current_at_rest.times(u.ZR, u.Xdpp))
    saturated = u.at_rest("saturated0", saturation(behind.magnitude))
    axis = behind.times(1 + saturated * q_over_d).plus(u.current_at_rest.times(0, u.Xq - u.Xdpp))
    angle = u.at_rest("delta0", sympy.atan2(axis.imag, axis.real))
    (e_d, e_q), (i_d, i_q) = behind.to_rotor(angle), u.current_at_rest.to_rotor(angle)
    field = u.awaited("field", u.at_rest("field0", e_q * (1 + saturated) + (u.Xd - u.Xdpp) * i_d))
    eq, ed = u.at_rest("eq", e_q + (u.Xdp - u.Xdpp) * i_d), u.at_rest("ed", e_d - (u.Xqp - u.Xdpp) * i_q)
    kd, kq = u.at_rest("kd", eq - (u.Xdp - u.Xl) * i_d), u.at_rest("kq", ed + (u.Xqp - u.Xl) * i_q)

    emf = Phasor(q1 * ed + (1 - q1) * kq, d1 * eq + (1 - d1) * kd)
    i_d, i_q = _rotor(u, angle, emf, u.Xdpp)
    saturated = saturation(emf.magnitude)
    u.give(field_current=eq + (u.Xd - u.Xdp) * (d2 * (eq - kd) + d1 * i_d) + saturated * emf.imag)
    u.move(eq, (field - u.take("field_current")) / u.Tdop)
    u.move(ed, (-ed - (u.Xq - u.Xqp) * (q2 * (ed - kq) - q1 * i_q) - saturated * q_over_d * emf.real) / u.Tqop)
    u.move(kd, (eq - kd - (u.Xdp - u.Xl) * i_d) / u.Tdopp)
    u.move(kq, (ed - kq + (u.Xqp - u.Xl) * i_q) / u.Tqopp)


def genrou(u: Blocks) -> None:
    quadratic = u.saturation("flux", (1.0, u.S10), (1.2, u.S12))
    _round_rotor(u, lambda flux: quadratic(flux) / flux)


def genroe(u: Blocks) -> None:
    if u.S10 * u.S12 == 0:
        return _round_rotor(u, lambda flux: 0)
    exponent = u.at_rest("flux_exponent", sympy.log(u.S12 / u.S10) / math.log(1.2))
    return _round_rotor(u, lambda flux: u.S10 * flux**exponent)


def gensal(u: Blocks) -> None:
    """Salient poles: one winding on the q axis, and saturation of the d axis's transient flux alone."""
    saturation = u.saturation("flux", (1.0, u.S10), (1.2, u.S12))
    d1, d2 = u.at_rest("d1", (u.Xdpp - u.Xl) / (u.Xdp - u.Xl)), u.at_rest("d2", (u.Xdp - u.Xdpp) / (u.Xdp - u.Xl) ** 2)

    behind, axis = (u.voltage_at_rest.plus(u.current_at_rest.times(u.ZR, x)) for x in (u.Xdpp, u.Xq))
    angle = u.at_rest("delta0", sympy.atan2(axis.imag, axis.real))
    (e_d, e_q), (i_d, i_q) = behind.to_rotor(angle), u.current_at_rest.to_rotor(angle)
    eq, ed = u.at_rest("eq", e_q + (u.Xdp - u.Xdpp) * i_d), u.at_rest("ed", e_d)
    kd = u.at_rest("kd", eq - (u.Xdp - u.Xl) * i_d)
    field = u.awaited("field", u.at_rest("field0", eq + saturation(eq) + (u.Xd - u.Xdp) * i_d))

    i_d, i_q = _rotor(u, angle, Phasor(ed, d1 * eq + (1 - d1) * kd), u.Xdpp)
    u.give(field_current=eq + saturation(eq) + (u.Xd - u.Xdp) * (d2 * (eq - kd) + d1 * i_d))
    u.move(eq, (field - u.take("field_current")) / u.Tdop)
    u.move(ed, ((u.Xq - u.Xdpp) * i_q - ed) / u.Tqopp)
    u.move(kd, (eq - kd - (u.Xdp - u.Xl) * i_d) / u.Tdopp)


_ROUND = "Tdop! Tdopp! Tqop! Tqopp! H! D Xd! Xq! Xdp! Xqp! Xdpp! Xl+ S10+? S12+?"

MODELS = {
    "GENCLS": DeviceModel("machine", gencls, "H+? D", spare=1),
    "GENROU": DeviceModel("machine", genrou, _ROUND),
    "GENROE": DeviceModel("machine", genroe, _ROUND),
    "GENSAL": DeviceModel("machine", gensal, "Tdop! Tdopp! Tqopp! H! D Xd! Xq! Xdp! Xdpp! Xl+ S10+? S12+?"),
}
