"""A model with a correction added, and all that is then free: its parameters, the weights and the initial values."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.correction.misfit import Misfit
from parinv.correction.terms import Linear, Network, Scales, variables_read
from parinv.correction.trials import Trials, integrator_of
from parinv.dynamics.system import TIME
from parinv.inference.box import Box
from parinv.inference.optimiser import Variables
from parinv.inference.restart import Naming

MAX_UNKNOWNS = 3000


@dataclass(frozen=True)
class Augmented:
    """In a point of the `misfit`, the free parameters come first, then the weights, then the initial values."""

    trials: Trials
    term: Linear | Network
    misfit: Misfit

    @classmethod
    def of(cls, trials: Trials, uncorrected: Misfit, adds_term: bool = True) -> Self:
        """`uncorrected` is the misfit of the trials, or one that starts from better values."""
        scales, system, setup = trials.scales(uncorrected), trials.system, trials.setup
        term = _term(trials, scales) if adds_term and trials.section.kind != "parameters" else Linear([], scales)
        names, sizes = [weight.name for weight in term.weights], [weight.size for weight in term.weights]
        if (count := len(sizes) + len(uncorrected.sizes)) > MAX_UNKNOWNS:
            raise InputError(
                f"correction: {count:,} weights, parameters and initial values are past the limit of {MAX_UNKNOWNS:,}; "
                "free fewer entries or equations"
            )
        parameters = np.concatenate([uncorrected.parameters, np.zeros(len(sizes))])
        tangents = len(parameters) + len(system.states)
        setup.reserve(tangents * len(system.outputs) // (2 * len(trials.measured)), is_taped=True)
        if names:
            system = replace(system, parts=[*system.parts, term.part], parameters=[*system.parameters, *names])
        misfit = replace(
            uncorrected,
            integrator=integrator_of(setup, system, uncorrected.courses[0], parameters),
            parameters=parameters,
            parameter_sizes=np.concatenate([setup.box.sizes(uncorrected.parameters), sizes]),
            state_sizes=np.array([scales.size(name) for name in system.unknowns]),
        )
        return cls(trials, term, misfit).started(0)

    @property
    def count(self) -> int:
        return len(self.misfit.sizes)

    @property
    def weights(self) -> slice:
        return slice(len(self.trials.system.parameters), len(self.misfit.parameters))

    @property
    def corrective(self) -> Mask:
        """What is presumed to be small: the weights or, if there are none, the changes of the parameters."""
        chosen = np.zeros(self.count, dtype=bool)
        chosen[self.weights if self.term.weights else slice(self.weights.start)] = True
        return chosen

    @property
    def names(self) -> list[str]:
        system, labels = self.misfit.integrator.system, self.trials.records.labels
        initial = (
            f"initial {system.states[state]}" + (f" in batch {label}" if labels[1:] else "")
            for label, course in zip(labels, self.misfit.courses, strict=True)
            for state in course.free
        )
        return [*system.parameters, *initial]

    @property
    def naming(self) -> Naming:
        return Naming(self.misfit.integrator.system.parameters, self.misfit.parameters, self.misfit.parameter_sizes)

    @property
    def fitted(self) -> Mask:
        """Which entries of a point of the `opened` misfit."""
        initial = [np.isin(range(len(self.trials.system.states)), each.free) for each in self.misfit.courses]
        return np.concatenate([np.ones(len(self.misfit.parameters), dtype=bool), *initial])

    def opened(self, point: Array) -> Misfit:
        """The misfit with its point zero there, and with every state's initial value free."""
        states = np.arange(len(self.trials.system.states))
        return self.misfit.moved_to(point).with_each(free=[states] * len(self.misfit.courses))

    def started(self, number: int) -> Self:
        """With the point zero at that one of the correction's random starts."""
        parameters = self.misfit.parameters.copy()
        parameters[self.weights] = self.term.start(self.trials.setup.stream.child("network").generator(number))
        return replace(self, misfit=replace(self.misfit, parameters=parameters))

    def variables(self, point: Array) -> Variables:
        box, misfit, count = self.trials.setup.box, self.misfit, self.weights.start
        low, high = np.full(self.count, -np.inf), np.full(self.count, np.inf)
        low[:count], high[:count] = ([box.low, box.high] - misfit.parameters[:count]) / misfit.sizes[:count]
        return Variables.within(Box(point, low, high), point)


def _term(trials: Trials, scales: Scales) -> Linear | Network:
    system, section, states = trials.system, trials.section, trials.system.states
    equations = _among(section.equations, states, "equations", "a state")
    inputs = _among(section.inputs, [*system.unknowns, *system.series, TIME], "inputs", "a variable or a known input")
    if section.kind == "network":
        read = variables_read(system)
        open_to_doubt = [name for name in states if not any(read[name] == {h} for h in trials.hidden if h != name)]
        return Network(equations or open_to_doubt or states, inputs or [*states, *system.series], section.units, scales)

    columns = inputs or states
    mask = np.ones((len(states), len(columns))) if section.mask is None else section.mask
    if len(mask) != len(states) or any(len(row) != len(columns) for row in mask):
        raise InputError(
            f"correction.mask needs {len(states)} rows ({', '.join(states[:20])}) "
            f"of {len(columns)} entries ({', '.join(columns[:20])})"
        )
    entries = [(states[i], columns[j]) for i, j in np.argwhere(mask) if states[i] in (equations or states)]
    if not entries:
        raise InputError("correction.mask leaves no entry free")
    return Linear(entries, scales)


def _among(names: Sequence[str] | None, allowed: Collection[str], key: str, what: str) -> list[str]:
    for name in names or ():
        if name not in allowed:
            raise InputError(f"correction.{key}: '{name}' is not {what}; there are {', '.join([*allowed][:40])}")
    return list(dict.fromkeys(names or ()))
