"""A job, turned into a problem and made ready on its ranks."""

from dataclasses import replace

from parinv.inference.run import Run
from parinv.inference.total import Total
from parinv.inference.unknowns import Block
from parinv.problem.commands import checked, estimated, simulated
from parinv.problem.definition import Problem
from parinv.problem.formulation import Formulation
from parinv.problem.outlay import Allocation
from parinv.storage.results import Result


class Study:
    """Every rank builds one, and calls one command."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self.problem, self.run, self.formulation = problem, run, Formulation(problem, run)

    def invert(self) -> Result:
        return estimated(self.formulation).result

    def simulate(self) -> Result:
        return simulated(self.formulation)

    def check(self, allocation: Allocation | None = None) -> Result:
        """With what to expect on those ranks."""
        return checked(self.formulation, allocation)

    def objective(self) -> Total:
        """It maps the unknowns' variables to the objective and its gradient. Those that have a prior are whitened.

        The guesses stay at their stated values.
        """
        return replace(self.formulation.total(), space=self.formulation.space_without(self.formulation.guesses))

    @property
    def prior(self) -> Block:
        """That of the job's field or correction."""
        return next(iter(self.formulation.space.blocks.values()))
