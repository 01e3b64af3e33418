"""The commands for a grid: those for any time series, with defaults that suit PMUs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from parinv.base.errors import InputError
from parinv.base.parallel import on_root, together
from parinv.data.records import Records
from parinv.dynamics import Ensemble, modes
from parinv.dynamics.halving import Shift
from parinv.grid import LOAD_NOISE
from parinv.inference.run import Run
from parinv.inference.unknowns import Scalar
from parinv.job.equations.batches import Batches
from parinv.job.equations.problem import Problem
from parinv.job.equations.scoring import MEMBERS_PER_OUTPUT, Chain, Scored, Total
from parinv.job.equations.setup import Setup
from parinv.job.equations.study import Estimate, SeriesStudy
from parinv.job.grid import ambient, outputs
from parinv.job.grid.model import Grid
from parinv.job.grid.plausibility import Plausibility
from parinv.job.grid.pmus import USUAL_NOISE, Pmus
from parinv.job.grid.schema import GridJob
from parinv.job.grid.screening import Screen
from parinv.scores.series import Features
from parinv.storage.results import Result

_INTERVAL, _AMBIENT_DURATION, _AFTER_EVENTS = 1 / 30, 600.0, 10.0
"""Of made records."""
_WARM_UP, _BATCH = 20.0, 10.2
_BLOCK = 0.1
_SHORTEST_WINDOW, _LONGEST_WINDOW, _MOST_OUTPUTS = 3, 20, 1000
"""In blocks, and in values."""


class GridStudy(SeriesStudy):
    def __init__(self, job: GridJob, run: Run) -> None:
        section, world = job.observations, run.layout.world
        with together(world):
            self.grid = grid = Grid(job)
            self._pmus = pmus = Pmus(section, grid.case, grid.machines)
        is_random = bool(grid.parameters.starts[LOAD_NOISE])
        self._is_ambient = is_random and not job.events and (section.cut or "cut" not in section.model_fields_set)
        """Whether the records are stationary, and are cut into batches."""
        _refuse_idle(job, is_random, self._is_ambient)
        records, held_out = (
            on_root(world, partial(pmus.read, path, is_random)) for path in (section.file, section.held_out)
        )
        self._record_findings: list[str] = []
        with together(world):
            quantities = pmus.quantities(records)
            records, held_out = (each and self._screened(each, quantities) for each in (records, held_out))
            problem = grid.problem(quantities, pmus.meters(quantities), records)
        problem = replace(problem, held_out=held_out, default_scheme="trapezoid")
        self._series = (job.features and job.features.series) or pmus.series(quantities, self._is_ambient)
        self._is_linear = self._is_ambient and ambient.is_linear(job, self._series)
        self._unstated = pmus.unstated_noise([name for entry in self._series.values() for name in entry.quantities])
        self._makes_data, has_data = "truth" in job.model_fields_set, bool(records and records.columns)
        if self._is_linear:  # its covariance is that of the trapezoid's steps, which are not halved
            problem = replace(problem, scheme="trapezoid")
        if has_data and self._is_linear and problem.parameters and job.score.noise:
            problem = _with_fitted_noise(problem, self._unstated)
        super().__init__(problem, self._with_defaults(job, quantities, has_data), run)

    def _screened(self, records: Records, quantities: Sequence[str]) -> Records:
        used = {name: rows for name, rows in records.columns.items() if name in quantities}
        screen = Screen(replace(records, columns=used), self._pmus.turn)
        screen.drop_zeros()
        if self._is_ambient:
            screen.drop_held()
        plausibility = Plausibility(screen.records, self._pmus, self.grid)
        plausibility.check_units()
        if self._is_ambient:
            plausibility.check_reference()
            screen.drop_glitches()
            self._record_findings += plausibility.findings()
        self._record_findings += screen.findings
        return replace(records, columns={**records.columns, **screen.records.columns})

    def _with_defaults(self, job: GridJob, quantities: Sequence[str], has_data: bool) -> GridJob:
        section, parameters = job.observations, self.grid.parameters
        last_event = max((event.until or event.at for event in job.events), default=0.0)
        defaults: dict[str, Any] = {"quantities": quantities, "noise": self._pmus.noise(quantities)}
        if self._is_ambient:
            defaults |= {"cut": True, "window": section.window or (_WARM_UP, _WARM_UP + _BATCH)}
        elif section.cut:
            raise InputError("observations.cut is for ambient records, with fluctuating loads and no events")
        if not section.file:
            duration = _AMBIENT_DURATION if self._is_ambient else last_event + _AFTER_EVENTS
            if section.window and not self._is_ambient:
                duration = section.window[1]
            defaults |= {"interval": section.interval or _INTERVAL, "duration": section.duration or duration}
            defaults["batches"] = section.batches or 1
        truth = dict(parameters.truth)
        if not has_data:
            truth = {name: parameters.known[name] for name in parameters.free} | truth
        return job.model_copy(update={"observations": section.model_copy(update=defaults), "truth": truth})

    def _features(self, batches: Batches) -> Features:
        """The job's settings, and for those that it leaves out, as much detail as the score can afford."""
        given, job = self.job.features or Features(), self.job
        block, pool = given.block or _BLOCK, given.pool
        affordable = job.scenarios / (MEMBERS_PER_OUTPUT * len(self._series))
        if self._is_ambient and not pool:
            blocks = _MOST_OUTPUTS / len(self._series) if self._is_linear else affordable * _BATCH
            longest = min(_LONGEST_WINDOW, np.ptp(batches.timeline.samples) / block / 2)
            pool = block * int(max(min(blocks, longest), _SHORTEST_WINDOW))
        elif self.problem.processes and not (given.block or pool) and job.score.kind == "dawid-sebastiani":
            block = max(float(np.ptp(batches.timeline.samples)) / max(affordable, _SHORTEST_WINDOW), _BLOCK)
        return given.model_copy(update={"series": self._series, "block": block, "pool": pool})

    def _total(self, batches: Batches, scored: Scored, ensembles: Sequence[Ensemble]) -> Total:
        if self._is_linear:
            return ambient.ambient_total(self.setup, batches, scored, ensembles[0])
        return super()._total(batches, scored, ensembles)

    def _shift(self, estimate: Estimate, setup: Setup) -> Shift | str:
        return "" if self._is_linear else super()._shift(estimate, setup)

    def estimate(self) -> Estimate:
        if not self.problem.parameters:
            raise InputError("no parameter is free; to fit every machine's inertia, write H = {} in [parameters]")
        if not self.setup.has_data and not self._makes_data:
            raise InputError("there are no observed values: give observations.file, or a [truth] to make them from")
        return super().estimate()

    def result_of(self, estimate: Estimate) -> Result:
        result = super().result_of(estimate)
        if self._is_ambient:  # the raw angles have drifted for far longer than the model's, which is no misfit
            result.arrays = {name: array for name, array in result.arrays.items() if not name.startswith("series/")}
            result.tables.pop("predictions", None)
        if estimate.fit.status != "stopped":
            outputs.add_inertias(result, self.grid, estimate.uncertainty, self.job.truth)
            outputs.add_doubt(result)
        if estimate.fit.status == "converged":
            outputs.add_dyr(result, self.grid, estimate.uncertainty)
        return self._with_case(result)

    def simulate(self) -> Result:
        return self._with_case(super().simulate())

    def check(self) -> Result:
        result = super().check()
        result.findings.insert(1, outputs.described_flow(self.grid))
        return self._with_case(result)

    def _with_case(self, result: Result) -> Result:
        result.findings += self._record_findings + self.grid.findings
        result.tables["power_flow"] = outputs.power_flow_table(self.grid)
        return result

    def _modes(self, ensemble: Ensemble) -> tuple[dict[str, Any], str]:
        point, _ = ensemble.initial(self.setup.box.start)
        return outputs.described_modes(modes(ensemble.integrator.kernels, point, without=self.grid.passive))

    def _data_findings(self, chain: Chain) -> list[str]:
        findings = super()._data_findings(chain)
        if self._is_ambient:
            batch = np.ptp(chain.batches.timeline.samples) + (chain.batches.interval or 0)
            what = f"{len(self._series)} series from {chain.records.source}"
            findings[0] = f"Scored {what}, in {chain.total.batches:,} batch(es) of {batch:.3g} s."
        if self.setup.has_data and self.problem.processes and self._unstated:
            levels = ", ".join(f"{name} = {USUAL_NOISE[name]:g}" for name in dict.fromkeys(self._unstated.values()))
            how = "is fitted, starting from" if self.problem.sensors else "is taken as"
            findings.append(f"With no observations.noise, the PMUs' noise {how} {levels} (pu, degrees or Hz).")
        if ambient.is_undamped(chain.total):
            findings.append(
                "The model has an oscillation with no damping, so its fluctuations never settle as real ones do. "
                "Distrust load_noise, and give the machines a D or fit it."
            )
        return findings


def _refuse_idle(job: GridJob, is_random: bool, is_ambient: bool) -> None:
    """Keys whose effect depends on the parameters, and so on the case's files."""
    try:
        if not is_random:
            job.refuse_idle(f"while parameters.{LOAD_NOISE} is 0", "forcing.buses", "forcing.length")
        if not is_random and job.scenarios != 1:
            job.refuse_idle(f"while parameters.{LOAD_NOISE} is 0, since there is only one path", "scenarios")
        if not is_ambient and job.features and not job.features.pool:
            job.refuse_idle("without features.pool", "features.hop")
    except ValueError as error:
        raise InputError(str(error)) from None


def _with_fitted_noise(problem: Problem, sensors: Mapping[str, str]) -> Problem:
    """A wrong guess of the PMUs' noise would bias the inertias, and few know it."""
    levels = {name: USUAL_NOISE[name] for name in sensors.values()}
    free = {name: Scalar(start=level, bounds=(level / 100, level * 100)) for name, level in levels.items()}
    system = replace(problem.system, parameters=[*problem.parameters, *free])
    return replace(problem, system=system, parameters={**problem.parameters, **free}, sensors=sensors)
