"""Turbines and their governors. Each gives the `mechanical` power, and has a `reference` in per unit of power."""

import sympy

from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import Blocks, dead_band, smaller


def tgov1(u: Blocks) -> None:
    order = u.at_rest("reference", u.mechanical0) - u.speed / u.R
    valve = u.lag("valve", order, u.T1, u.mechanical0, (u.VMIN, u.VMAX))
    u.give(mechanical=u.lead_lag("reheater", valve, u.T2, u.T3, u.mechanical0) - u.Dt * u.speed)


def ieeeg1(u: Blocks) -> None:
    """Four stages on one shaft."""
    total = u.at_rest("total", u.K1 + u.K3 + u.K5 + u.K7)
    rest = u.at_rest("valve0", u.mechanical0 / total)
    order = u.at_rest("reference", u.mechanical0) / total - u.K * u.lead_lag("compensator", u.speed, u.T2, u.T1, 0)
    steam, power = u.ramp("valve", order, u.T3, rest, (u.UC, u.UO), (u.PMIN, u.PMAX)), 0
    for number, (time, share) in enumerate(((u.T4, u.K1), (u.T5, u.K3), (u.T6, u.K5), (u.T7, u.K7)), 1):
        steam = u.lag(f"stage{number}", steam, time, rest)
        power += share * steam
    u.give(mechanical=power)


def ieesgo(u: Blocks) -> None:
    rest = u.mechanical0
    speed = u.lead_lag("compensator", u.lag("sensed", u.speed, u.T1, 0), u.T2, u.T3, 0)
    valve = u.limit("valve", u.at_rest("reference", rest) - u.K1 * speed, rest, (u.PMIN, u.PMAX))
    first = u.lag("chest", valve, u.T4, rest)
    second = u.lag("reheater", first, u.T5, rest)
    third = u.lag("crossover", second, u.T6, rest)
    u.give(mechanical=(1 - u.K2) * first + u.K2 * ((1 - u.K3) * second + u.K3 * third))


def hygov(u: Blocks) -> None:
    """A rigid column of water, and a governor with a temporary droop."""
    rest = u.at_rest("gate0", u.mechanical0 / u.At + u.qNL)
    error, wanted, flow = u.at_rest("error", 0), u.at_rest("wanted", rest), u.at_rest("flow", rest)
    order = u.at_rest("reference", u.mechanical0) / u.At + u.qNL
    change = (u.R * (order - wanted) - u.speed - error) / u.Tf
    u.move(error, change)
    u.move(wanted, u.limit("gate_rate", (change + error / u.Tr) / u.Rtemp, 0, (-u.VELM, u.VELM)), (u.GMIN, u.GMAX))
    gate = u.lag("gate", wanted, u.Tg, rest)
    head = (flow / u.limit("opening", gate, rest, (_LEAST_GATE, None))) ** 2
    u.move(flow, (1 - head) / u.TW)
    u.give(mechanical=u.At * head * (flow - u.qNL) - u.Dturb * gate * u.speed)


def gast(u: Blocks) -> None:
    rest = u.mechanical0
    exhaust = u.at_rest("exhaust", rest)
    order = u.at_rest("reference", rest) - u.speed / u.R
    order = u.limit("load", order, rest, (None, u.AT + u.KT * (u.AT - exhaust)))
    fuel = u.lag("fuel", u.lag("valve", order, u.T1, rest, (u.VMIN, u.VMAX)), u.T2, rest)
    u.move(exhaust, (fuel - exhaust) / u.T3)
    u.give(mechanical=fuel - u.Dturb * u.speed)


def ggov1(u: Blocks) -> None:
    """The governor and the load limiter each track the lower of their orders, so that neither winds up."""
    rating = u.at_rest("rating", u.Trate / u.MBASE if u.Trate else 1)
    rest = u.at_rest("valve0", u.mechanical0 / (rating * u.Kturb) + u.Wfnl)
    valve, integral, tracker = (u.at_rest(name, rest) for name in ("valve", "integral", "tracker"))
    fuel = valve * (1 + u.speed) if u.Flag else valve

    reference = u.at_rest("reference", u.power0.real if u.Rselect == 1 else u.mechanical0)
    if u.Rselect == 1:
        droop = (reference - u.lag("sensed", u.power.real, u.Tpelec, u.power0.real)) / rating
    else:
        droop = (reference - u.mechanical0) / (rating * u.Kturb) + (rest - valve if u.Rselect else 0)
    error = u.limit("error", dead_band(u.R * droop - u.speed, -u.db, u.db), 0, (u.minerr, u.maxerr))
    derivative = u.washout("derivative", error, u.Kdgov, u.Tdgov, 0)
    order = integral + u.Kpgov * error + derivative

    if u.Kpload:
        exhaust = u.lag("exhaust", u.lead_lag("shield", fuel, u.Tsa, u.Tsb, rest), u.Tfload, rest)
        order = u.limit("load", order, rest, (None, tracker + u.Kpload * (u.Ldref / u.Kturb + u.Wfnl - exhaust)))
    order = u.limit("order", order, rest, (u.Vmin, u.Vmax))
    if u.Kpload and u.Kiload:
        u.move(tracker, u.Kiload / u.Kpload * (order - tracker))
    if u.Kigov:
        u.move(integral, u.Kigov / u.Kpgov * (order - derivative - integral))
    rate = u.limit("valve_rate", (order - valve) / u.Tact, 0, (u.Rclose, u.Ropen))
    if u.Ka:
        # PSS/E adds Ka × its step × this margin to the last order, which is a limit on the rate.
        rate = smaller(rate, u.Ka * (u.Aset - u.washout("acceleration", u.speed, sympy.S.One, u.Ta, 0)))
    u.move(valve, rate)
    turbine = u.lead_lag("turbine", fuel, u.Tc, u.Tb, rest)
    u.give(mechanical=rating * (u.Kturb * (turbine - u.Wfnl) - u.Dm * u.speed))


_LEAST_GATE = 1e-3
_STEAM = "JBUS= M~ K+ T1+? T2+ T3! UO UC PMAX PMIN T4+? K1 K2~ T5+? K3 K4~ T6+? K5 K6~ T7+? K7 K8~"
_VALVE_CURVE = " ".join(f"GV{point}= PGV{point}=" for point in range(1, 6))

MODELS = {
    "TGOV1": DeviceModel("governor", tgov1, "R! T1+? VMAX VMIN T2 T3+? Dt", needs="T2/T3"),
    "IEEEG1": DeviceModel("governor", ieeeg1, _STEAM, drops="T2/T1"),
    "WSIEG1": DeviceModel("governor", ieeeg1, f"{_STEAM} db1= err= db2= {_VALVE_CURVE} IBLOCK=", drops="T2/T1"),
    "IEESGO": DeviceModel("governor", ieesgo, "T1+? T2+ T3+? T4+? T5+? T6+? K1+ K2 K3 PMAX PMIN", needs="T2/T3"),
    "HYGOV": DeviceModel("governor", hygov, "R+ Rtemp! Tr! Tf! Tg+? VELM! GMAX GMIN TW! At! Dturb qNL+"),
    "GAST": DeviceModel("governor", gast, "R! T1+? T2+? T3! AT KT+ VMAX VMIN Dturb"),
    "GGOV1": DeviceModel(
        "governor",
        ggov1,
        "Rselect# Flag# R+ Tpelec+? maxerr minerr Kpgov! Kigov+? Kdgov+? Tdgov+ Vmax Vmin Tact! Kturb! Wfnl+ Tb+? Tc+ "
        "Teng= Tfload+? Kpload+? Kiload+? Ldref Dm+ Ropen Rclose Kimw= Aset+ Ka+? Ta+ Trate+? db+? "
        "Tsa+ Tsb+? Rup~ Rdown~",
        needs="Kdgov/Tdgov Tc/Tb Tsa/Tsb Ka/Ta Ka/Aset",
        codes={"Rselect": (1, 0, -1), "Flag": (0, 1)},
    ),
}
