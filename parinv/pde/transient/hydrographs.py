"""The wells' readings under the known stresses, on a timetable: by shifts, or by steps."""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from parinv.base.chain import Array
from parinv.base.parallel import Layout, summed, together
from parinv.inference.unknowns import Values
from parinv.pde.geometry import Indices
from parinv.pde.sensors import Sensors
from parinv.pde.transient.drives import Drives, added
from parinv.pde.transient.response import Response
from parinv.pde.transient.stepper import Step, Stepper, step_times
from parinv.pde.transient.timetable import Timetable


class Hydrographs(Protocol):
    """Every rank calls each method. Gradients are by name, whole in every group, and at the latest `outputs`."""

    def outputs(self, values: Values) -> Array:
        """(rows, wells)"""

    def gradient(self, cotangent: Array) -> dict[str, Array]: ...

    def jacobian(self, picks: csr_array) -> dict[str, Array]:
        """Of some linear functions of the outputs, taken row after row."""


class ByShifts:
    """A linear flow's outputs are fixed `weights` times its gains."""

    def __init__(self, response: Response, drives: Drives, timetable: Timetable) -> None:
        self.response, self._drives, self._timetable = response, drives, timetable

    @cached_property
    def weights(self) -> Array:
        drives, timetable, shifts = self._drives, self._timetable, self.response.shifts
        columns = [timetable.rows @ np.ones((len(timetable.times), 1))]
        for drive in drives.varying:
            own = np.zeros((len(timetable.times), len(shifts) + 1))
            for test in np.unique(timetable.tests).tolist():
                signal, times = drives.signals[test][drive], timetable.times[instants := timetable.of_test(test)]
                own[instants, :-1] = shifts.of_signal(signal, times)
                own[instants, -1] = signal.at(np.nextafter(times, -np.inf)) - signal.before
            columns.append(timetable.rows @ own)
        return np.hstack([0 * columns[0], *(-each for each in columns[1:])] if timetable.is_drawdown else columns)

    def outputs(self, values: Values) -> Array:
        self.response.hold(values)
        return self.weights @ self.response.gains

    def gradient(self, cotangent: Array) -> dict[str, Array]:
        return self.response.gradient(self.weights.T @ cotangent)

    def jacobian(self, picks: csr_array) -> dict[str, Array]:
        wells = len(self.response.sensors)
        of_gains = np.stack([picks[:, well::wells] @ self.weights for well in range(wells)], axis=2)
        return {name: of_gains.reshape(len(of_gains), -1) @ rows for name, rows in self.response.jacobian().items()}


class _Test:
    """Its steps, and the rows of the timetable as sums over their ends."""

    def __init__(self, number: int, drives: Drives, timetable: Timetable, substeps: int | None) -> None:
        times = timetable.times[instants := timetable.of_test(number)]
        nodes = step_times(times, drives.changes(number), substeps)
        self.steps = list(map(Step, np.diff(nodes).tolist(), drives.moments(number, (nodes[1:] + nodes[:-1]) / 2)))
        places = np.interp(times, nodes, np.arange(len(nodes)))
        below: Indices = places.astype(int)
        entries = np.tile(np.arange(len(times)), 2), np.append(below, (below + 1).clip(max=len(nodes) - 1))
        between = csr_array((np.append(1 - places + below, places - below), entries), (len(times), len(nodes)))
        if timetable.is_drawdown:
            between = csr_array((np.ones(len(times)), (np.arange(len(times)), 0 * below)), between.shape) - between
        self.rows = timetable.rows[:, instants] @ between
        self.kept: list[tuple[Array, Array]] = []


class BySteps:
    """The groups divide the tests."""

    def __init__(
        self,
        stepper: Stepper,
        sensors: Sensors,
        drives: Drives,
        timetable: Timetable,
        substeps: int | None,
        layout: Layout,
    ) -> None:
        self._stepper, self._sensors, self._drives, self._layout = stepper, sensors, drives, layout
        tests, self._shape = np.unique(timetable.tests).tolist(), (timetable.rows.shape[0], len(sensors))
        self._tests = [_Test(tests[number], drives, timetable, substeps) for number in layout.share(len(tests))]

    def outputs(self, values: Values) -> Array:
        stepper, total, self._values = self._stepper, np.zeros(self._shape), values
        has_room = sum(len(each.steps) for each in self._tests) <= stepper.room
        with together(self._layout.across):
            self._start = stepper.steady(values)
            for test in self._tests:
                read, test.kept = [self._sensors.read(self._start[None])], []
                for stages in stepper.stages(values, self._start, test.steps, self._drives.before):
                    read.append(self._sensors.read(stages[1][None]))
                    test.kept += [stages] if has_room else []
                total += test.rows @ np.vstack(read)
        return summed(self._layout.across, total)

    def gradient(self, cotangent: Array) -> dict[str, Array]:
        return self.jacobian(csr_array(cotangent.reshape(1, -1)))

    def jacobian(self, picks: csr_array) -> dict[str, Array]:
        wells, parts = len(self._sensors), []
        with together(self._layout.across):
            for test in self._tests:
                weights = np.stack([(picks[:, well::wells] @ test.rows).toarray().T for well in range(wells)], axis=2)
                own = np.flatnonzero(weights.any(axis=(0, 2)) | (np.arange(picks.shape[0]) == 0))
                found = self._stepper.gradients(
                    self._values,
                    self._start,
                    test.steps,
                    test.kept,
                    lambda n, w=weights[:, own]: self._sensors.spread(w[n]),
                )
                placed = csr_array((np.ones(len(own)), (own, np.arange(len(own)))), (picks.shape[0], len(own)))
                parts.append({name: placed @ rows for name, rows in found.items()})
        return added(*self._layout.across.allgather(added(*parts)))
