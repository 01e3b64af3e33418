"""Exciters that feed the field through a rectifier, from an alternator or from the machine's terminals."""

import math

import sympy

from parinv.dynamics.system import Expression
from parinv.grid.devices.exciters import voltage_error
from parinv.grid.devices.model import DeviceModel
from parinv.grid.unit import Blocks, Phasor, clipped, larger, smaller

_ARC = math.sqrt(3) / 4, 0.75
"""Between these loadings the rectifier's regulation is an arc of a circle, and outside them its tangent."""


def _rectified(u: Blocks, source: Expression, field_current: Expression) -> Expression:
    drop = u.KC * field_current
    loading = clipped(drop / larger(source, 1e-6), *_ARC)
    return larger((0.75 * source - loading * drop) / sympy.sqrt(0.75 - loading**2), 0)


class _Alternator:
    """Its field current, `load`, is what the regulator has to supply."""

    def __init__(self, u: Blocks) -> None:
        loading = clipped(math.sqrt(0.75) * u.KC / sympy.sqrt(1 + u.KC**2), *_ARC)
        self._u, saturation = u, u.saturation("iron", (u.E1, u.SE1), (u.E2, u.SE2))
        self._emf = emf = u.at_rest("emf", u.field0 * (sympy.sqrt(0.75 - loading**2) + loading * u.KC) / 0.75)
        self.load = u.KE * emf + saturation(emf) + u.KD * u.take("field_current")
        self.load0 = u.at_rest("load0", u.KE * emf + saturation(emf) + u.KD * u.field0)

    def error(self, rest: Expression) -> Expression:
        """With rate feedback, and through the compensator."""
        u = self._u
        feedback = u.washout("feedback", self.load, u.KF, u.TF, self.load0)
        return u.lead_lag("compensator", voltage_error(u, rest) + u.take("stabilising") - feedback, u.TC, u.TB, rest)

    def drive(self, regulator: Expression) -> None:
        u = self._u
        u.move(self._emf, (regulator - self.load) / u.TE, (0, None))
        u.give(field=_rectified(u, self._emf, u.take("field_current")))


def exac1(u: Blocks) -> None:
    exciter = _Alternator(u)
    exciter.drive(
        u.lag("regulator", u.KA * exciter.error(exciter.load0 / u.KA), u.TA, exciter.load0, (u.VRMIN, u.VRMAX))
    )


def esac1a(u: Blocks) -> None:
    exciter = _Alternator(u)
    amplifier = u.lag("amplifier", u.KA * exciter.error(exciter.load0 / u.KA), u.TA, exciter.load0, (u.VAMIN, u.VAMAX))
    exciter.drive(u.limit("regulator", amplifier, exciter.load0, (u.VRMIN, u.VRMAX)))


def exac2(u: Blocks) -> None:
    """An inner loop speeds the exciter up, and a gate limits its field current."""
    exciter = _Alternator(u)
    rest = u.at_rest("amplifier0", exciter.load0 * (1 / u.KB + u.KH))
    amplifier = u.lag("amplifier", u.KA * exciter.error(rest / u.KA), u.TA, rest, (u.VAMIN, u.VAMAX))
    gate = u.limit("gate", amplifier - u.KH * exciter.load, exciter.load0 / u.KB, (None, u.KL * (u.VLR - exciter.load)))
    exciter.drive(u.limit("regulator", u.KB * gate, exciter.load0, (u.VRMIN, u.VRMAX)))


def esac6a(u: Blocks) -> None:
    exciter, limiter, limiter0 = _Alternator(u), 0, 0
    if u.KH:
        excess, excess0 = (clipped(u.KH * (load - u.VFELIM), 0, u.VHMAX) for load in (exciter.load, exciter.load0))
        limiter0 = u.at_rest("limiter0", excess0)
        limiter = u.lead_lag("limiter", excess, u.TJ, u.TH, limiter0)
    rest = u.at_rest("amplifier0", exciter.load0 + limiter0)
    reduced = u.lead_lag("reduction", u.KA * (voltage_error(u, rest / u.KA) + u.take("stabilising")), u.TK, u.TA, rest)
    amplifier = u.limit("amplifier", u.lead_lag("compensator", reduced, u.TC, u.TB, rest), rest, (u.VAMIN, u.VAMAX))
    exciter.drive(
        u.limit("regulator", amplifier - limiter, exciter.load0, (u.VRMIN * u.terminal, u.VRMAX * u.terminal))
    )


def exst1(u: Blocks) -> None:
    # The feedback needs the amplifier's state before its input is known.
    amplifier, rest = u.at_rest("amplifier", u.field0), u.field0 / u.KA
    error = voltage_error(u, rest) + u.take("stabilising") - u.washout("feedback", amplifier, u.KF, u.TF, u.field0)
    amplified = u.KA * u.lead_lag("compensator", u.limit("input", error, rest, (u.VIMIN, u.VIMAX)), u.TC, u.TB, rest)
    output = u.move(amplifier, (amplified - amplifier) / u.TA) if u.TA else amplified
    drop = u.KC * u.take("field_current")
    u.give(field=u.limit("output", output, u.field0, (u.VRMIN * u.terminal - drop, u.VRMAX * u.terminal - drop)))


def esst1a(u: Blocks) -> None:
    """The stabiliser enters before the amplifier (VOS = 1), or after it."""
    current, stabilising = u.take("field_current"), u.take("stabilising")
    limiter, limiter0 = (u.KLR * larger(each - u.ILR, 0) for each in (current, u.field0))
    early, late = (stabilising, -limiter) if u.VOS == 1 else (0, stabilising - limiter)
    amplifier0 = u.at_rest("amplifier0", u.field0 + limiter0)
    amplifier, rest, limits = u.at_rest("amplifier", amplifier0), amplifier0 / u.KA, (u.VAMIN, u.VAMAX)
    error = voltage_error(u, rest) + early - u.washout("feedback", amplifier + late, u.KF, u.TF, u.field0)
    reduced = u.lead_lag("compensator", u.limit("input", error, rest, (u.VIMIN, u.VIMAX)), u.TC, u.TB, rest)
    amplified = u.KA * u.lead_lag("second_compensator", reduced, u.TC1, u.TB1, rest)
    if u.TA:
        output = u.move(amplifier, (amplified - amplifier) / u.TA, limits)
    else:
        output = u.limit("amplifier", amplified, amplifier0, limits)
    ceiling = u.VRMAX * u.terminal - u.KC * current
    u.give(field=u.limit("output", output + late, u.field0, (u.VRMIN * u.terminal, ceiling)))


def _compound_source(u: Blocks, ceiling: Expression) -> tuple[Expression, Expression]:
    """The rectified sum of parts of the terminal voltage and current, and its rest."""

    def source(voltage: Phasor, current: Phasor, field_current: Expression) -> Expression:
        if u.XL != 0:
            voltage = voltage.plus(current.times(0, u.XL))
        angle = u.THETAP * math.pi / 180
        summed = voltage.times(u.KP * sympy.cos(angle), u.KP * sympy.sin(angle)).plus(current.times(0, u.KI))
        return clipped(_rectified(u, summed.magnitude, field_current), None, ceiling)

    rest = u.at_rest("source0", source(u.voltage_at_rest, u.current_at_rest, u.field0))
    return source(u.voltage, u.current, u.take("field_current")), rest


def esst3a(u: Blocks) -> None:
    source, source0 = _compound_source(u, u.VBMAX)
    firing = u.at_rest("firing", u.field0 / source0)
    regulator0 = u.at_rest("regulator0", u.field0 / source0 / u.KM + smaller(u.KG * u.field0, u.VGMAX))
    rest = regulator0 / u.KA
    error = u.limit("input", voltage_error(u, rest) + u.take("stabilising"), rest, (u.VIMIN, u.VIMAX))
    amplified = u.KA * u.lead_lag("compensator", error, u.TC, u.TB, rest)
    regulator = u.lag("regulator", amplified, u.TA, regulator0, (u.VRMIN, u.VRMAX))
    inner = u.KM * (regulator - smaller(u.KG * source * firing, u.VGMAX))
    u.give(field=source * u.move(firing, (inner - firing) / u.TM, (u.VMMIN, u.VMMAX)))


def esst4b(u: Blocks) -> None:
    source, source0 = _compound_source(u, u.VBMAX)
    firing0, limits = u.at_rest("firing0", u.field0 / source0), (u.VMMIN, u.VMMAX)
    rest = u.at_rest("regulator0", u.KG * u.field0 + (0 if u.KIM else firing0 / u.KPM))
    error = voltage_error(u, 0) + u.take("stabilising")
    regulator = u.lag("delay", u.pi("regulator", error, (u.KPR, u.KIR), rest, (u.VRMIN, u.VRMAX)), u.TA, rest)
    integral = u.at_rest("inner", firing0) if u.KIM else 0
    # The inner loop has no lag, and is solved here.
    firing = u.limit("firing", (integral + u.KPM * regulator) / (1 + u.KPM * u.KG * source), firing0, limits)
    if u.KIM:
        u.move(integral, u.KIM * (regulator - u.KG * source * firing), limits)
    u.give(field=source * firing)


def expic1(u: Blocks) -> None:
    """In its static form, with no rate feedback."""
    source, source0 = _compound_source(u, None) if u.KP or u.KI else (1, 1)
    rest = u.at_rest("regulator0", u.field0 / source0)
    error = voltage_error(u, 0) + u.take("stabilising")
    amplifier = u.pi("amplifier", error, (u.KA * u.TA1, u.KA), rest, (u.VR2, u.VR1))
    shaped = u.lag("delay", u.lead_lag("compensator", amplifier, u.TA3, u.TA2, rest), u.TA4, rest)
    regulator = u.limit("regulator", shaped, rest, (u.VRMIN, u.VRMAX))
    u.give(field=u.limit("output", source * regulator, u.field0, (u.EFDMIN, u.EFDMAX)))


_AMPLIFIER = "TR+? TB+? TC+ KA! TA+?"
_IRON = "E1+? SE1+? E2+? SE2+?"

MODELS = {
    "EXAC1": DeviceModel(
        "exciter", exac1, f"{_AMPLIFIER} VRMAX VRMIN TE! KF+? TF+ KC+ KD+ KE {_IRON}", needs="KF/TF TC/TB"
    ),
    "ESAC1A": DeviceModel(
        "exciter", esac1a, f"{_AMPLIFIER} VAMAX VAMIN TE! KF+? TF+ KC+ KD+ KE {_IRON} VRMAX VRMIN", needs="KF/TF TC/TB"
    ),
    "EXAC2": DeviceModel(
        "exciter",
        exac2,
        f"{_AMPLIFIER} VAMAX VAMIN KB! VRMAX VRMIN TE! KL! KH+ KF+? TF+ KC+ KD+ KE VLR {_IRON}",
        needs="KF/TF TC/TB",
    ),
    "ESAC6A": DeviceModel(
        "exciter",
        esac6a,
        f"TR+? KA! TA+? TK+ TB+? TC+ VAMAX VAMIN VRMAX VRMIN TE! VFELIM KH+? VHMAX+ TH+? TJ+ KC+ KD+ KE {_IRON}",
        needs="TK/TA TC/TB",
        drops="TJ/TH",
    ),
    "EXST1": DeviceModel(
        "exciter", exst1, "TR+? VIMAX VIMIN TC+ TB+? KA! TA+? VRMAX VRMIN KC+ KF+? TF+", needs="KF/TF KF/TA TC/TB"
    ),
    "ESST1A": DeviceModel(
        "exciter",
        esst1a,
        "UEL~ VOS# TR+? VIMAX VIMIN TC+ TB+? TC1+ TB1+? KA! TA+? VAMAX VAMIN VRMAX VRMIN KC+ KF+? TF+ KLR+? ILR",
        needs="KF/TF KF/TA TC/TB TC1/TB1",
        codes={"VOS": (1, 2)},
    ),
    "ESST3A": DeviceModel(
        "exciter",
        esst3a,
        "TR+? VIMAX VIMIN KM! TC+ TB+? KA! TA+? VRMAX VRMIN KG+ KP+ KI+? VBMAX! KC+ XL+? VGMAX THETAP? TM! VMMAX VMMIN",
        needs="TC/TB",
    ),
    "ESST4B": DeviceModel(
        "exciter",
        esst4b,
        "TR+? KPR+ KIR+? VRMAX VRMIN TA+? KPM+ KIM+? VMMAX VMMIN KG+? KP+ KI+? VBMAX! KC+ XL+? THETAP?",
    ),
    "EXPIC1": DeviceModel(
        "exciter",
        expic1,
        "TR+? KA! TA1+ VR1 VR2 TA2+? TA3+ TA4+? VRMAX VRMIN KF= TF1~ TF2~ EFDMAX EFDMIN KE~ TE= E1~ SE1~ E2~ SE2~ "
        "KP+? KI+? KC+",
        lacks=("XL", "THETAP"),
        needs="TA3/TA2",
    ),
}
