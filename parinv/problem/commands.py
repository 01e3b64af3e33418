"""What can be done with a problem: fit it, make data from it, or check it."""

from dataclasses import replace

import numpy as np
from mpi4py import MPI

from parinv.base.errors import InputError
from parinv.base.parallel import all_or_none
from parinv.base.progress import Progress
from parinv.inference.run import Run
from parinv.problem.definition import Problem
from parinv.problem.estimate import Estimate
from parinv.problem.formulation import Formulation, layout_for
from parinv.problem.outlay import Allocation, Outlay
from parinv.problem.whitened import whitened
from parinv.storage.results import Result
from parinv.taylor import taylor_test

_TYPICAL_EVALUATIONS = 150
"""Of a fit with its uncertainty."""


def fit(
    problem: Problem,
    *,
    seed: int = 1,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
    groups: int | None = None,
    progress: bool = False,
) -> Estimate:
    """Find the unknowns and their uncertainty, and verify the fitted model. Every rank of `comm` calls it.

    The method suits the unknowns: a scan and quasi-Newton steps for scalars of time series, Gauss–Newton steps for a
    correction, and steps in the prior's own metric for fields and for any mix. `seed` keys every random draw, so the
    answer is the same on any number of ranks, and in any number of `groups` of ranks that share a mesh.
    """
    with all_or_none(comm):
        run = Run(seed, layout_for(problem, comm, groups), Progress(speaks=progress and comm.rank == 0))
        return estimated(Formulation(problem, run))


def simulate(problem: Problem, *, seed: int = 1, comm: MPI.Intracomm = MPI.COMM_WORLD) -> Result:
    """Make data from the problem's truth, or else from the unknowns' starts. They are in `tables["observations"]`."""
    with all_or_none(comm):
        return simulated(Formulation(problem, Run(seed, layout_for(problem, comm, None))))


def check(problem: Problem, *, seed: int = 1, comm: MPI.Intracomm = MPI.COMM_WORLD, ranks: int | None = None) -> Result:
    """Test the problem's inputs and its gradient, and time an evaluation. The `findings` tell the outcome.

    With `ranks`, they also tell what layout, time and memory to expect on so many, and how many are worth having.
    """
    with all_or_none(comm):
        return checked(
            Formulation(problem, Run(seed, layout_for(problem, comm, None))), Allocation(ranks) if ranks else None
        )


def estimated(formulation: Formulation) -> Estimate:
    problem, scalars = formulation.problem, formulation.problem.scalars.keys() - formulation.guesses
    if not problem.unknowns.keys() - formulation.dotted_guesses:
        raise InputError(
            "no parameter is free; write one as NAME = { start = 1, bounds = [0, 10] } in [parameters], "
            "or H = {} for every inertia of a grid"
        )
    for simulator, is_made in zip(formulation.simulators, formulation.is_made, strict=True):
        untold = [name for name in simulator.names if name in scalars and name not in (problem.truth or {})]
        if is_made and (problem.truth is None or (untold and set(simulator.names) <= set(problem.scalars))):
            truth = f"truth.{untold[0]}" if untold else "a [truth]"
            raise InputError(
                f"nothing to fit: there are no observed values; give observations.file, or {truth} to make them"
            )
    return Estimate(formulation, (formulation.method or whitened)(formulation))


def simulated(formulation: Formulation) -> Result:
    result, problem = Result({"status": "done"}), formulation.problem
    for number, simulator in enumerate(formulation.simulators):
        simulator.simulate(made := Result())
        result.absorb(made, number)
    truth = problem.truth or {}
    values = result.summary["parameters"] = {
        name: truth.get(name, each.first) for name, each in problem.scalars.items() if name not in formulation.guesses
    }
    result.note("run.untold", names=[name for name in values if name not in truth])
    return _with_outputs(result, problem, values)


def checked(formulation: Formulation, allocation: Allocation | None = None) -> Result:
    result, problem = Result({"status": "done"}), formulation.problem
    result.note("run.valid")
    terms = [Result() for _ in problem.terms]
    for simulator, found in zip(formulation.simulators, terms, strict=True):
        simulator.examine(found)
    if problem.unknowns.keys() - formulation.dotted_guesses:
        outlay = _test_gradient(formulation, result)
        if allocation:
            _add_expectations(result, outlay, allocation)
        for comparison, found in zip(formulation.comparisons, terms, strict=True):
            comparison.describe(found)
    for number, found in enumerate(terms):
        result.absorb(found, number)
    return _with_outputs(result, problem, {name: each.first for name, each in problem.scalars.items()})


def _test_gradient(formulation: Formulation, result: Result) -> Outlay:
    run, space, total = formulation.run, formulation.space, formulation.total()
    box = space.box
    noise, is_scalar = space.white_noise(run.stream.child("check")), space.axes(list(space.scalars)).any(axis=0)
    direction = np.where(is_scalar, box.inward(box.start) * (0.75 + 0.25 * np.tanh(noise)), noise)
    # A guess must not hide that the user's own unknowns have no effect.
    direction *= ~space.axes([*formulation.statistics, *formulation.dotted_guesses]).any(axis=0)
    # Beside the priors' mean, where a network's inner weights have no slope and so would go untested.
    point = box.start + 1e-2 * ~is_scalar * space.white_noise(run.stream.child("point"))
    test = taylor_test(total.score_alone, point, direction, space.comm)
    outlay = Outlay.of(formulation, lambda: result.summary.update(objective=total(point)[0]))
    seconds, memory = outlay.seconds, outlay.memory
    stated = space.scalars.keys() - formulation.guesses
    is_only_a_model = all(formulation.is_made) and formulation.problem.truth is None and not stated
    result.summary |= {
        "status": "done" if test.passed or (test.is_constant and is_only_a_model) else "failed",
        "taylor_order": test.order,
        "seconds_per_evaluation": seconds,
        "bytes_per_rank": memory,
        "predicted_seconds": _TYPICAL_EVALUATIONS * seconds,
    }
    result.note("run.taylor_test", test=test, has_readings=not is_only_a_model)
    result.note("run.cost", layout=str(run.layout), seconds=seconds, memory=memory, evaluations=_TYPICAL_EVALUATIONS)
    return outlay


def _add_expectations(result: Result, outlay: Outlay, allocation: Allocation) -> None:
    (ranks, groups, memory), outlay = allocation, replace(outlay, available=allocation.memory or outlay.available)
    expected = result.summary["expected"] = outlay.on(ranks, groups) | {"ranks": ranks}
    expected |= {"efficiency": outlay.efficiency(ranks, groups), "worthwhile_ranks": outlay.worthwhile_ranks()}
    expected["seconds"] = _TYPICAL_EVALUATIONS * expected["seconds_per_evaluation"]
    result.note("run.expected", available=outlay.available, is_stated=bool(memory), **expected)


def _with_outputs(result: Result, problem: Problem, values: dict[str, float]) -> Result:
    for output in problem.outputs:
        output(result, values, None)
    return result
