"""What `check` tells of a dynamic model: its sizes, its start and its modes."""

from contextlib import suppress

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import on_root
from parinv.dynamics import Ensemble, Kernels, Start, modes
from parinv.series.ensembles import ensembles_of
from parinv.series.setup import Setup
from parinv.storage.results import Result


def examine(result: Result, setup: Setup) -> None:
    """Every rank calls it."""
    ensemble, start = first_ensemble(setup), setup.box.start
    add_sizes(result, setup)
    add_start(result, setup, ensemble, start)

    def found() -> Result:
        add_modes(own := Result(), ensemble.integrator.kernels, ensemble.initial(start)[0])
        return own

    result.absorb(on_root(setup.run.layout.world, found))


def first_ensemble(setup: Setup) -> Ensemble:
    return ensembles_of(setup, setup.batches(setup.given), setup.stream.child("forcing"), setup.box.start)[0]


def add_sizes(result: Result, setup: Setup) -> None:
    sizes = {"states": len(setup.model.system.states), "algebraic": len(setup.model.system.algebraic)}
    result.summary |= sizes
    result.note("series.sizes", **sizes, parameters=len(setup.names))


def add_start(result: Result, setup: Setup, ensemble: Ensemble, parameters: Array) -> None:
    """A state that was given no value, not even a guess, may have been forgotten."""
    values = zip(setup.model.system.states, ensemble.initial(parameters)[0], strict=False)
    stated = {*ensemble.start.given, *setup.model.start.guesses}
    result.note("series.resting", values=[(name, value) for name, value in values if name not in stated])


def add_modes(result: Result, kernels: Kernels, point: Array) -> None:
    """Those at the steady state near the initial `point`, or else at that point."""
    unknowns, is_steady = kernels.system.unknowns, False
    parameters, series = np.split(point[len(unknowns) : -1], [len(kernels.system.parameters)])
    with suppress(SolveError):
        steady = Start(guesses=dict(zip(unknowns, point.tolist(), strict=False)))
        point, is_steady = steady.solve(kernels, parameters, series.tolist())[0], True
        result.summary["steady_state"] = dict(zip(unknowns, point, strict=False))
    values = modes(kernels, point)
    result.summary["modes"] = [[value.real, value.imag] for value in values]
    result.note("series.modes", count=len(values), least=values[0], is_steady=is_steady)
