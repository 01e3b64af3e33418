"""The true system of a twin experiment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.correction.settings import Correction, TrueSystem
from parinv.correction.trials import Trials, integrator_of
from parinv.data.records import Records
from parinv.dynamics import System
from parinv.dynamics.timeline import shortest_gap
from parinv.series.equations import Equations
from parinv.series.setup import Setup
from parinv.storage.results import Result
from parinv.uncertainty.posterior import NINETY_PERCENT


@dataclass(frozen=True)
class Twin:
    equations: Equations
    setup: Setup
    name: str
    """Of the correction, under which the problem's truth states the true system."""

    @cached_property
    def truth(self) -> TrueSystem:
        if not isinstance(truth := (self.setup.problem.truth or {}).get(self.name, TrueSystem()), TrueSystem):
            raise InputError(f"truth.{self.name} must be a TrueSystem(rates=..., initial=...)")
        return truth

    def planned(self, setup: Setup) -> Trials:
        """The model at the times and inputs of the records to make. It needs only the initial values that all lack."""
        tables, is_listed = self.truth.tables, isinstance(self.truth.initial, list) and not setup.given.labels[1:]
        in_all = {name: value for name, value in tables[0].items() if all(name in table for table in tables)}
        return Trials.of(setup, setup.repeated(len(tables) if is_listed else None), Correction(), initial=in_all)

    def curves(self, trials: Trials) -> list[Array]:
        """At the samples of the `trials`, and from their initial values where the truth gives none."""
        tables, courses, system, none = self.truth.tables, trials.misfit.courses, trials.system, np.empty(0)
        if len(tables) not in (1, len(courses)):
            raise InputError(
                f"truth.initial lists {len(tables)} batches, but {trials.records.source} has {len(courses)}"
            )
        true = trials.misfit.with_each(
            initial=[
                np.array([table.get(name, value) for name, value in zip(system.unknowns, each.initial, strict=True)])
                for each, table in zip(courses, tables * len(courses), strict=False)
            ]
        )
        integrator = integrator_of(trials.setup, replace(self._system, outputs=system.outputs), true.courses[0], none)
        true = replace(true, integrator=integrator, parameters=none, parameter_sizes=none)
        return true.curves(true.zero)

    def records(self, planned: Trials, curves: list[Array], purpose: str, is_first_row_noisy: bool) -> Records:
        records, setup = planned.records, planned.setup
        values = np.full((len(planned.measured), len(records.labels), len(records.times)), np.nan)
        stream, slack = setup.stream.child(purpose).child("noise"), 1e-3 * shortest_gap(records.times, setup.model.dt)
        for batch, (path, timeline) in enumerate(zip(curves, planned.timelines, strict=True)):
            noise = setup.noise_at(setup.truth) * stream.generator(batch).standard_normal((len(path), len(values)))
            noise[0] *= is_first_row_noisy
            rows = np.searchsorted(records.times, timeline.samples - slack)
            values[:, batch, rows] = (path[:, : len(values)] + noise).T
        measured = dict(zip(planned.measured, values, strict=True))
        return replace(records, source="the made records", columns={**records.columns, **measured})

    def add_errors(self, result: Result, trials: Trials, curves: list[Array], bands: list[Array] | None) -> None:
        """Each output's mean error over its mean size, in percent, and the mean of that over each group."""
        if self.setup.problem.truth is None:
            return
        if self.setup.has_data and trials.hidden and not self.truth.initial:
            result.note("correction.truth_unused")
            return
        true = result.arrays["states/true"] = np.vstack(self.curves(trials))
        misses, hidden = np.abs(np.vstack(curves) - true), np.isin(trials.system.outputs, trials.hidden)
        groups: dict[str, Any] = {"measured": np.s_[:, : len(trials.measured)]}
        if trials.hidden:
            groups |= {"hidden": np.s_[:, hidden], "initial": np.ix_(np.cumsum([0, *map(len, curves[:-1])]), hidden)}
        if trials.hidden and bands:
            result.summary["hidden_coverage_90"] = np.mean((misses <= NINETY_PERCENT * np.vstack(bands))[:, hidden])
        with np.errstate(all="ignore"):
            errors = {key: np.mean(100 * misses[at].sum(0) / np.abs(true[at]).sum(0)) for key, at in groups.items()}
        result.summary["percent_errors"] = errors
        result.note("correction.against_truth", errors=errors, coverage=result.summary.get("hidden_coverage_90"))

    @cached_property
    def _system(self) -> System:
        equations, setup, stated = self.equations, self.setup, self.setup.problem.truth or {}
        for key, names in {"rates": set(self.truth.rates), "initial": set[str]().union(*self.truth.tables)}.items():
            if strays := names - equations.rates.keys():
                raise InputError(f"truth.{key}.{min(strays)}: the model has no such state")
        constants = {name: stated.get(name, value) for name, value in setup.model.system.constants.items()}
        constants |= {name: stated.get(name, scalar.first) for name, scalar in setup.problem.scalars.items()}
        true = Equations(**dict(equations) | {"rates": equations.rates | self.truth.rates, "constants": constants})
        try:
            with together(setup.run.layout.world):
                model = true.dynamic_model({})
            if strays := model.undeclared.keys() - set(setup.model.known):
                raise InputError(model.undeclared[min(strays)])
        except InputError as error:
            raise InputError(str(error).replace("model.rates", "truth.rates", 1)) from None
        return model.system
