"""A problem on its ranks."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from parinv.base.errors import InputError
from parinv.base.parallel import Layout
from parinv.inference.run import Run
from parinv.inference.total import Summand, Total
from parinv.inference.unknowns import Space
from parinv.problem.definition import Problem
from parinv.problem.roles import Comparison, Informative, Method


def layout_for(problem: Problem, world: MPI.Intracomm, groups: int | None, memory: float | None = None) -> Layout:
    if groups is None:
        groups = min(term.model.groups(term, world, memory) for term in problem.terms)
    return Layout.split(world, groups)


class Formulation:
    """Building it checks every input, and fits nothing. Every rank makes one."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self.run, terms = run, problem.terms
        streams = [run.stream.child(f"term {number}") if number else run.stream for number in range(len(terms))]
        self.simulators = [t.model.simulator(t, problem, run, stream) for t, stream in zip(terms, streams, strict=True)]
        self.guesses = {name: scalar for each in self.simulators for name, scalar in each.guesses.items()}
        self.problem = replace(problem, unknowns={**problem.unknowns, **self.guesses})
        """With its guesses among the unknowns."""
        self.given = [each.accepted(term.data) for each, term in zip(self.simulators, terms, strict=True)]
        self.held_out = [
            None if term.held_out is None else each.accepted(term.held_out)
            for each, term in zip(self.simulators, terms, strict=True)
        ]
        self.is_made = [not each.has_readings(data) for each, data in zip(self.simulators, self.given, strict=True)]
        if unused := problem.unknowns.keys() - {name for each in self.simulators for name in each.names}:
            hint = "" if min(unused) in problem.scalars else "; name it in Pde(unknown=...) or Corrected(by=...)"
            raise InputError(f"{min(unused)} is to be fitted, but no equation uses it{hint}")

    @property
    def dotted_guesses(self) -> list[str]:
        """Those that are no parameter with a name of its own, and so only serve the fit of something else."""
        return [name for name in self.guesses if "." in name]

    @cached_property
    def data(self) -> list[Any]:
        """Each term's readings: those given or, failing those, made."""
        parts = zip(self.simulators, self.given, self.is_made, strict=True)
        return [simulator.made() if is_made else data for simulator, data, is_made in parts]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [simulator.compared(data) for simulator, data in zip(self.simulators, self.data, strict=True)]

    @cached_property
    def method(self) -> Method | None:
        """The one that all terms ask for, if they agree."""
        first, *others = (comparison.method for comparison in self.comparisons)
        return first if all(other == first for other in others) else None

    @cached_property
    def statistics(self) -> list[str]:
        """Those that go by their evidence, and which no fit moves."""
        return self._statistics_of(
            [each for each in self.comparisons if each.likelihood() or isinstance(each, Informative)]
        )

    @cached_property
    def space(self) -> Space:
        space = self.space_without(())
        if (keys := space.keys) is not None:
            self.run.checkpoint.divide_by(keys)
        return space

    def space_without(self, known: Collection[str]) -> Space:
        """These scalars stay at their starts."""
        blocks = {name: block for each in reversed(self.comparisons) for name, block in each.blocks.items()}
        free = {name: each for name, each in self.problem.scalars.items() if name not in known}
        starts = {name: np.array([self.problem.scalars[name].first]) for name in known}
        positive = self._statistics_of(self.comparisons)
        return Space(free, blocks, self.run.layout.within, not self.method, positive, starts)

    def total(self, comparisons: Sequence[Comparison] | None = None) -> Total:
        summands = [Summand(each.names, each.objective) for each in comparisons or self.comparisons]
        return Total(self.space, summands, self.run.layout, self.run.timings)

    def _statistics_of(self, comparisons: Sequence[Comparison]) -> list[str]:
        return [name for name in self.problem.scalars if any(name in each.statistics for each in comparisons)]
