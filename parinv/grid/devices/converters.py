"""WECC's generic converter: a current source, its electrical control, and its plant's control.

The active current is in phase with the terminal voltage, and a positive reactive current supplies reactive power.
"""

from collections.abc import Mapping

import sympy

from parinv.dynamics.system import Expression
from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import HAIR, Blocks, Phasor, clipped, dead_band, larger, within

_LEAST_VOLTAGE = 0.01
_STEEP = 100.0
"""Above Brkpt there is no limit on the active current. A steep one in its place is continuous."""


def regca1(u: Blocks) -> None:
    def share(voltage: Expression) -> Expression:
        return clipped((voltage - u.Lvpnt0) / (u.Lvpnt1 - u.Lvpnt0), 0, 1)

    def absorbed(voltage: Expression) -> Expression:
        return u.Khv * larger(voltage - u.Volim, 0)

    active0 = u.at_rest("active0", u.power0.real / u.terminal0 / share(u.terminal0))
    reactive0 = u.at_rest("reactive0", u.power0.imag / u.terminal0 + absorbed(u.terminal0))
    limits = None
    if u.Lvplsw:
        sensed = u.lag("sensed", u.terminal, u.Tfltr, u.terminal0)
        sloping = u.Lvpl1 * larger(sensed - u.Zerox, 0) / (u.Brkpt - u.Zerox)
        limits = None, sloping + _STEEP * larger(sensed - u.Brkpt, 0)
    active = u.ramp("active", u.awaited("active_command", active0), u.Tg, active0, (None, u.Rrpwr), limits)
    reactive = u.ramp("reactive", u.awaited("reactive_command", reactive0), u.Tg, reactive0, (u.Iqrmin, u.Iqrmax))
    supplied = u.limit("supplied", reactive - absorbed(u.terminal), u.power0.imag / u.terminal0, (u.Iolim, None))
    size = larger(u.terminal, _LEAST_VOLTAGE)
    real, imag = u.voltage.times(active * share(u.terminal) / size, -supplied / size)
    u.give(ir=real, ii=imag, active0=active0, reactive0=reactive0)


def reecb1(u: Blocks) -> None:
    """With reactive power as its order. Its states freeze while the voltage is below Vdip or above Vup."""
    active0, reactive0 = u.take("active0"), u.take("reactive0")
    sensed = u.lag("sensed", u.terminal, u.Trv, u.terminal0)
    divisor, running = larger(sensed, _LEAST_VOLTAGE), within(u.terminal, u.Vdip, u.Vup)
    reference = u.at_rest("reference", u.Vref0 or u.terminal0)
    support, support0 = (u.Kqv * dead_band(reference - each, u.dbd1, u.dbd2) for each in (sensed, u.terminal0))
    if u.Kqv:
        support = u.limit("support", support, support0, (u.Iql1, u.Iqh1))
    orders = (
        u.at_rest("active_order", active0 * u.terminal0),
        u.at_rest("reactive_order", (reactive0 - support0) * u.terminal0),
    )
    u.give(active_order0=orders[0], reactive_order0=orders[1])

    steady = u.at_rest("reactive", reactive0 - support0)
    u.move(steady, running * (u.awaited("reactive_order", orders[1]) / divisor - steady) / u.Tiq)
    power = u.at_rest("power", orders[0])
    rate = u.limit("power_rate", (u.awaited("active_order", orders[0]) - power) / u.Tpord, 0, (u.dPmin, u.dPmax))
    u.move(power, running * rate, (u.PMIN, u.PMAX))

    def left_by(current: Expression) -> Expression:
        return sympy.sqrt(larger(u.Imax**2 - current**2, HAIR))

    if u.PQFLAG:
        active = u.limit("active_command", power / divisor, active0, (0, u.Imax))
        reactive = u.limit("reactive_command", steady + support, reactive0, (-left_by(active), left_by(active)))
    else:
        reactive = u.limit("reactive_command", steady + support, reactive0, (-u.Imax, u.Imax))
        active = u.limit("active_command", power / divisor, active0, (0, left_by(reactive)))
    u.give(active_command=active, reactive_command=reactive)


def repca1(u: Blocks) -> None:
    """It measures at the converter's terminals."""

    def regulated(voltage: Phasor, current: Phasor) -> Expression:
        if not u.RefFlag:
            return voltage.power(current).imag
        if u.VCFlag:
            return voltage.plus(current.times(-u.Rc, -u.Xc)).magnitude
        return voltage.magnitude + u.Kc * voltage.power(current).imag

    rest, order0 = regulated(u.voltage_at_rest, u.current_at_rest), u.take("reactive_order0")
    error = u.at_rest("reference", rest) - u.lag("sensed", regulated(u.voltage, u.current), u.Tfltr, rest)
    error = u.limit("error", dead_band(error, u.dbd1, u.dbd2), 0, (u.emin, u.emax))
    gains = u.Kp, u.Ki * within(u.terminal, u.Vfrz or None, None)
    order = u.pi("reactive", error, gains, order0, (u.Qmin, u.Qmax))
    u.give(reactive_order=u.lead_lag("lead", order, u.Tft, u.Tfv, order0))
    if not u.Fflag:
        return
    error = u.at_rest("power_reference", u.power0.real) - u.lag("power", u.power.real, u.Tp, u.power0.real)
    if u.Ddn or u.Dup:
        shortfall = dead_band(-u.frequency(), u.fdbd1, u.fdbd2)
        error += u.Ddn * shortfall + (u.Dup - u.Ddn) * larger(shortfall - HAIR, 0)
    error, order0 = u.limit("power_error", error, 0, (u.femin, u.femax)), u.take("active_order0")
    u.give(active_order=u.lag("delay", u.pi("active", error, (u.Kpg, u.Kig), order0, (u.Pmin, u.Pmax)), u.Tg, order0))


def _disordered(values: Mapping[str, float]) -> str | None:
    for low, high in (("Lvpnt0", "Lvpnt1"), *([("Zerox", "Brkpt")] if values["Lvplsw"] else [])):
        if values[low] >= values[high]:
            return f"{low} must be below {high}"
    return None


_FLAG = (0, 1)

MODELS = {
    "REGCA1": DeviceModel(
        "machine",
        regca1,
        "Lvplsw# Tg! Rrpwr! Brkpt Zerox Lvpl1 Volim Lvpnt1 Lvpnt0 Iolim Tfltr+? Khv+ Iqrmax Iqrmin Accel~",
        codes={"Lvplsw": _FLAG},
        fault=_disordered,
    ),
    "REECB1": DeviceModel(
        "electrical",
        reecb1,
        "BUSR@ PFFLAG= VFLAG~ QFLAG= PQFLAG# Vdip Vup Trv+? dbd1? dbd2+? Kqv+? Iqh1 Iql1 Vref0+? Tp~ QMax~ QMin~ VMAX~ "
        "VMIN~ Kqp~ Kqi~ Kvp~ Kvi~ Tiq! dPmax dPmin PMAX PMIN Imax! Tpord!",
        codes={"PQFLAG": _FLAG},
    ),
    "REPCA1": DeviceModel(
        "plant",
        repca1,
        "BUSR@ FROM@ TO@ CKT~ VCFlag# RefFlag# Fflag# Tfltr+? Kp+ Ki+? Tft+ Tfv+? Vfrz? Rc Xc Kc emax emin dbd1? "
        "dbd2+? Qmax Qmin Kpg+ Kig+? Tp+? fdbd1? fdbd2+? femax femin Pmax Pmin Tg+? Ddn+? Dup+?",
        needs="Tft/Tfv",
        codes={"VCFlag": _FLAG, "RefFlag": _FLAG, "Fflag": _FLAG},
    ),
}
