"""The true system of a twin experiment: its paths, and records made from them."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.data.records import Records
from parinv.dynamics import System
from parinv.dynamics.timeline import shortest_gap
from parinv.inference.unknowns import Scalar
from parinv.job.correction.schema import CorrectionJob, CorrectionSection, TruthSection
from parinv.job.correction.trials import Trials, integrator_of
from parinv.job.equations.model import problem_of
from parinv.job.equations.setup import Setup


def true_curves(job: CorrectionJob, trials: Trials) -> list[Array]:
    """At the samples of the `trials`, and from their initial values where the truth gives none."""
    truth, setup = job.truth or TruthSection(), trials.setup
    system, misfit = trials.system, trials.misfit
    with together(setup.run.layout.world):
        for key, names in (("rates", truth.rates), *(("initial", table) for table in _initial(truth))):
            for name in names.keys() - set(system.states):
                raise InputError(f"truth.{key}.{name}: the model has no such state")
        if len(_initial(truth)) not in (1, len(trials.labels)):
            raise InputError(
                f"truth.initial lists {len(truth.initial)} batches, but {trials.source} has {len(trials.labels)}"
            )
        true_system = _true_system(job, truth, setup)
    experiments = [
        replace(
            each, initial=np.array([table.get(name, v) for name, v in zip(system.unknowns, each.initial, strict=True)])
        )
        for each, table in zip(misfit.experiments, _initial(truth) * len(trials.labels), strict=False)
    ]
    integrator = integrator_of(setup, replace(true_system, outputs=system.outputs), experiments[0], np.empty(0))
    true = replace(
        misfit, integrator=integrator, experiments=experiments, parameters=np.empty(0), parameter_sizes=np.empty(0)
    )
    return true.curves(np.zeros(len(true.sizes)))


def trials_to_make(job: CorrectionJob, setup: Setup) -> tuple[Records, Trials]:
    """The job's times and inputs, as often as there are to be batches, and the model beside them."""
    truth, given = job.truth or TruthSection(), setup.given
    records = setup.repeated(len(truth.initial) if isinstance(truth.initial, list) and not given.labels[1:] else None)
    # The model needs an initial value only where the truth gives none.
    start, tables, setup = setup.problem.start, _initial(truth), copy(setup)
    in_all = {name: value for name, value in tables[0].items() if all(name in table for table in tables)}
    setup.problem = replace(setup.problem, start=replace(start, given={**start.given, **in_all}))
    return records, Trials.of(setup, records, CorrectionSection())


def true_paths(job: CorrectionJob, setup: Setup) -> tuple[Array, Array]:
    """What would be measured, with all batches end to end: on these steps, and on halved ones."""
    coarse, fine = (np.vstack(true_curves(job, trials_to_make(job, each)[1])) for each in (setup, setup.halved()))
    return coarse[:, : len(setup.quantities)], fine[:, : len(setup.quantities)]


def made_records(job: CorrectionJob, setup: Setup) -> Records:
    """The first row has no noise, unless the job fits it."""
    records, trials = trials_to_make(job, setup)
    values = np.full((len(records.labels), len(records.times), len(trials.measured)), np.nan)
    stream = setup.run.stream("truth").child("noise")
    for batch, (curves, experiment) in enumerate(zip(true_curves(job, trials), trials.misfit.experiments, strict=True)):
        noise = setup.noise * stream.generator(batch).standard_normal((len(curves), len(setup.noise)))
        noise[0] *= job.correction.first_row == "fitted"
        rows = np.searchsorted(
            records.times, experiment.timeline.samples - 1e-3 * shortest_gap(records.times, job.model.dt)
        )
        values[batch, rows] = curves[:, : len(trials.measured)] + noise
    measured = {name: values[..., channel] for channel, name in enumerate(trials.measured)}
    return replace(records, source="the made records", columns={**records.columns, **measured})


def _initial(truth: TruthSection) -> list[Mapping[str, float]]:
    return [*truth.initial] or [{}] if isinstance(truth.initial, list) else [truth.initial]


def _true_system(job: CorrectionJob, truth: TruthSection, setup: Setup) -> System:
    plain = job.plain()
    numbers = {name: entry.first if isinstance(entry, Scalar) else entry for name, entry in job.parameters.items()}
    model = job.model.model_copy(update={"rates": job.model.rates | truth.rates})
    try:
        problem = problem_of(plain.model_copy(update={"model": model, "parameters": numbers | plain.truth}))
        for name in problem.undeclared.keys() - set(setup.problem.known):
            raise InputError(problem.undeclared[name])
    except InputError as error:
        raise InputError(str(error).replace("model.rates", "truth.rates", 1)) from None
    return problem.system
