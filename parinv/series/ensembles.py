"""The ensembles that go with some batches."""

from collections.abc import Mapping
from dataclasses import replace

from parinv.base.chain import Array
from parinv.base.parallel import together
from parinv.base.randomness import Stream
from parinv.dynamics import Ensemble, ForcingDraws, Integrator, Kernels, Start
from parinv.series.batches import Batches
from parinv.series.first_row import with_fitted_start
from parinv.series.setup import Setup


def ensembles_of(
    setup: Setup, batches: Batches, stream: Stream, near: Array, constants: Mapping[str, float] | None = None
) -> list[Ensemble]:
    """One for each experiment. `near` are parameters like those that will be asked for."""
    model = setup.model
    system = replace(model.system, outputs=setup.quantities, constants=constants or model.system.constants)
    draws = ForcingDraws(model.processes, stream, batches.timeline.times)
    starts = [replace(model.start, given={**model.start.given, **e.initial}) for e in batches.experiments]
    with setup.run.timings.phase("compilation"), together(setup.run.layout.world):
        kernels = Kernels(system)
        series = [batches.experiments[0].known.get(name, [0.0])[0] for name in system.series]
        typical, _ = starts[0].solve(kernels, near, series)
        integrator = Integrator(kernels, model.scheme_used, typical)
    # Later searches for the start begin from this solution, and so are short.
    guesses = dict(zip(system.unknowns, typical.tolist(), strict=False))
    return [
        with_fitted_start(
            Ensemble(integrator, batches.timeline, Start(start.given, guesses), draws, experiment.known),
            setup,
            batches,
            experiment,
        )
        for start, experiment in zip(starts, batches.experiments, strict=True)
    ]


def as_if_halved(ensemble: Ensemble) -> Ensemble:
    """With every second value of the forcing that halved steps would have, so that only the steps differ."""
    return replace(ensemble, draws=replace(ensemble.draws, as_if_halved=True, budget=0))
