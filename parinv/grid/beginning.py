"""How a grid stood before its first event. It is never quite at its nominal frequency, nor at the saved power flow."""

import math
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.data.records import Records
from parinv.grid.meters import ANGLES, Meter, branch_end, central_angle
from parinv.grid.network import PowerSystem
from parinv.grid.operating_point import OperatingPoint
from parinv.grid.physics import PmuReader
from parinv.grid.pmus import Pmus
from parinv.grid.power_flow import PowerFlow, solve_power_flow

_MARGIN, _FEWEST_SAMPLES = 0.05, 5
"""A PMU's filter shows an event so many seconds early."""
_CLEAR = 5.0
"""Standard errors. Records that depart from the case by less are left as they are."""
_LEAST_ERROR = 1e-6
_TOLERANCES = (0.0, 0.1, 0.1, 0.1, 0.02)
"""Of the logarithms of the `Factors`."""
_METER_ERRORS = {"vm": 0.002, "va": math.radians(0.1), "ia": math.radians(0.5), "im": 0.005, "p": 0.005, "q": 0.005}
"""Of instrument transformers. Those of currents and powers are shares of the current."""
_LEAST_CURRENT, _FREEDOM, _ROUNDS, _CHORD = 0.05, 2.0, 12, 1e-7


def started_as_recorded(reader: PmuReader, pmus: Pmus, first_event: float) -> PowerSystem:
    """The grid at the power flow that suits the first samples. The reader's records are then made to start there."""
    system, records, before = reader.system, reader.records, first_event - _MARGIN
    assert records
    if np.sum(records.times < before) < _FEWEST_SAMPLES:
        reader.remarks.note("grid.no_beginning", source=records.source)
        return system
    records, offsets = _at_nominal_frequency(records, pmus, system.case.hertz, before)
    reader.remarks.note("grid.off_nominal", source=records.source, hertz=max(offsets, key=abs))
    levels = _Levels(records, pmus, system, before)
    if levels.are_apart():
        system = copy(system)
        system.flow = levels.nearest_flow()
        changes = [system.flow.generation[each] - power for each, power in reader.system.flow.generation.items()]
        voltage = np.abs(np.abs(system.flow.voltages) - np.abs(reader.system.flow.voltages)).max()
        power = system.case.mva * np.abs(np.real(changes)).max()
        reader.remarks.note("grid.moved_flow", raw=system.case.path.name, power=power, voltage=voltage)
    reader.levelled = partial(_levelled, pmus, system, before)
    reader.records = reader.levelled(records)
    return system


def _levelled(pmus: Pmus, system: PowerSystem, before: float, records: Records) -> Records:
    """Without the offsets that are left, which are the meters' own. Angles keep theirs, since they are differenced."""
    if np.sum(records.times < before) < _FEWEST_SAMPLES:
        return records
    records = _at_nominal_frequency(records, pmus, system.case.hertz, before)[0]
    columns, phasors = dict(records.columns), _phasors(system)
    for name, rows in records.columns.items():
        meter = pmus.meter(name)
        if meter.kind in _METER_ERRORS and meter.kind not in ANGLES:
            means, errors = np.transpose([_mean(row[records.times < before] / meter.scale) for row in rows])
            offsets = means - _reading(meter, system, phasors)
            columns[name] = rows - meter.scale * np.where(np.abs(offsets) > _CLEAR * errors, offsets, 0.0)[:, None]
    return replace(records, columns=columns)


def _at_nominal_frequency(records: Records, pmus: Pmus, hertz: float, before: float) -> tuple[Records, Array]:
    """In a frame that turns as the grid did before the event; and by how many hertz that is faster, for each batch."""
    times, meters = records.times, {name: pmus.meter(name) for name in records.columns}
    offsets = np.zeros(len(records.labels))
    for batch in range(len(offsets)):
        first = {name: rows[batch, times < before] / meters[name].scale for name, rows in records.columns.items()}
        found = [_slope(times[times < before], first[name]) for name in first if meters[name].kind == "va"]
        if not found:
            rates = {name: row - (meters[name].kind == "f") for name, row in first.items()}
            found = [_mean(2 * math.pi * hertz * rates[k]) for k in rates if meters[k].kind in ("f", "speed")]
        if known := [(value, error**-2) for value, error in found if np.isfinite(error)]:
            values, weights = np.transpose(known)
            rate = np.average(values, weights=weights)
            offsets[batch] = rate / (2 * math.pi) if abs(rate) > _CLEAR / math.sqrt(weights.sum()) else 0.0
    shifts = dict.fromkeys(ANGLES, 2 * math.pi * np.outer(offsets, times))
    shifts |= dict.fromkeys(("f", "speed"), offsets[:, None] / hertz)
    columns = {k: rows - meters[k].scale * shifts.get(meters[k].kind, 0.0) for k, rows in records.columns.items()}
    return replace(records, columns=columns), offsets


def _mean(values: Array) -> tuple[float, float]:
    """With its standard error, which is infinite if they are too few."""
    if len(values := values[np.isfinite(values)]) < _FEWEST_SAMPLES:
        return 0.0, math.inf
    return float(values.mean()), max(float(values.std(ddof=1)) / math.sqrt(len(values)), _LEAST_ERROR)


def _slope(times: Array, angles: Array) -> tuple[float, float]:
    """Likewise."""
    if (is_known := np.isfinite(angles)).sum() < _FEWEST_SAMPLES:
        return 0.0, math.inf
    (slope, _), covariance = np.polyfit(times[is_known], np.unwrap(angles[is_known]), 1, cov=True)
    return slope, max(math.sqrt(covariance[0, 0]), _LEAST_ERROR)


def _phasors(system: PowerSystem) -> Array:
    """As the `outputs` of a `FlowAt`, but complex."""
    flow = system.flow
    return np.concatenate([flow.voltages, flow.demand, [flow.generation[each] for each in system.case.generators]])


def _places(meter: Meter, system: PowerSystem) -> list[int]:
    """Of the phasors that it depends on."""
    case = system.case
    if meter.machine:
        return [case.position[meter.bus], 2 * len(case.buses) + case.generators.index(meter.machine.generator)]
    buses = [meter.bus, branch_end(meter.branch, meter.bus)[0]] if meter.branch else [meter.bus]
    return [case.position[bus] for bus in buses]


def _reading(meter: Meter, system: PowerSystem, phasors: Array) -> float:
    voltage, *other = phasors[_places(meter, system)]
    if meter.branch:
        current = np.dot(branch_end(meter.branch, meter.bus)[1:], [voltage, *other])
    else:
        current = np.conj(other[0] / voltage) if other else 0j
    power = voltage * np.conj(current)
    sizes = {"vm": abs(voltage), "im": abs(current), "p": power.real, "q": power.imag}
    return float((sizes | {"va": np.angle(voltage), "ia": np.angle(current)})[meter.kind])


class _Levels:
    """The first batch's mean readings before the event, in per unit and radians. The angles' reference is unknown."""

    def __init__(self, records: Records, pmus: Pmus, system: PowerSystem, before: float) -> None:
        found: dict[str, tuple[float, float]] = {}
        for name, rows in records.columns.items():
            meter, first = pmus.meter(name), rows[0, records.times < before]
            values = first[np.isfinite(first)] / meter.scale
            if meter.kind in _METER_ERRORS and len(values) >= _FEWEST_SAMPLES:
                found[name] = _mean(np.unwrap(values) if meter.kind in ANGLES else values)
        self._system, self._meters = system, [pmus.meter(name) for name in found]
        self._means, self._errors = np.reshape([*found.values()], (-1, 2)).T
        self._is_angle = np.array([meter.kind in ANGLES for meter in self._meters], dtype=bool)
        if self._is_angle.any():
            self._means -= self._is_angle * central_angle(self._misses(_phasors(system))[self._is_angle])

    def are_apart(self) -> bool:
        errors = self._errors * np.where(self._is_angle, math.sqrt(2), 1.0)  # an angle has its reference's too
        return bool((np.abs(self._misses(_phasors(self._system))) > _CLEAR * errors).any())

    def nearest_flow(self) -> PowerFlow:
        """The most likely loads, dispatch and set points, by Gauss–Newton steps that distrust wild readings."""
        system, point = self._system, OperatingPoint(self._system.case, self._system.flow)
        widths, saved = np.repeat(_TOLERANCES, point.sizes), _phasors(system)
        variances = np.array([self._meter_error(meter, saved) for meter in self._meters]) ** 2 + self._errors**2
        whitened, reference = np.zeros(len(widths)), 0.0
        try:
            for _ in range(_ROUNDS):
                flow = point.at(factors := np.exp(widths * whitened))
                real, imag = np.split(flow.outputs, 2)
                slopes = flow.pull_back(self._gradients(real + 1j * imag)) * factors * widths
                slopes = np.column_stack([slopes, self._is_angle])
                misses = self._misses(real + 1j * imag, reference)
                noise = np.diag((_FREEDOM * variances + misses**2) / (_FREEDOM + 1))
                wanted = misses + slopes @ np.append(whitened, reference)
                found = np.linalg.solve(slopes @ slopes.T + noise, wanted) @ slopes
                whitened, reference = found[:-1], found[-1]
            case = point.changed(point.split(np.exp(widths * whitened)))
            solved = solve_power_flow(case)
        except (SolveError, InputError):
            cause = "no power flow suits the records before the first event; look at which bus each PMU is at"
            raise InputError(f"{system.case.path}: {cause}") from None
        pairs = zip(system.case.generators, case.generators, strict=True)
        return replace(solved, generation={own: solved.generation[moved] for own, moved in pairs})

    def _misses(self, phasors: Array, reference: float = 0.0) -> Array:
        misses = self._means - [_reading(meter, self._system, phasors) for meter in self._meters]
        return np.where(self._is_angle, np.angle(np.exp(1j * (misses - reference))), misses)

    def _gradients(self, phasors: Array) -> Array:
        """Of each reading, in the real and then the imaginary parts."""
        rows = np.zeros((len(self._meters), 2, len(phasors)))
        for row, meter in zip(rows, self._meters, strict=True):
            for place, part in product(_places(meter, self._system), (0, 1)):
                moved = phasors.copy()
                moved[place] += _CHORD * 1j**part
                change = _reading(meter, self._system, moved) - _reading(meter, self._system, phasors)
                row[part, place] = math.remainder(change, math.tau) / _CHORD
        return rows.reshape(len(rows), -1)

    def _meter_error(self, meter: Meter, phasors: Array) -> float:
        if meter.kind == "vm" or meter.kind in ANGLES:
            return _METER_ERRORS[meter.kind]
        current = _reading(replace(meter, kind="im"), self._system, phasors)
        return _METER_ERRORS[meter.kind] * max(current, _LEAST_CURRENT)
