"""What a job leaves free: the correction's weights, the model's parameters and the initial values."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.dynamics.corrections import Correction, Linear, Network, Scales, corrected, variables_read
from parinv.dynamics.misfit import Misfit
from parinv.dynamics.system import TIME
from parinv.inference.box import Box
from parinv.inference.optimiser import Variables
from parinv.inference.restart import Naming
from parinv.job.correction.schema import CorrectionSection
from parinv.job.correction.trials import Trials, integrator_of

MAX_UNKNOWNS = 3000


@dataclass(frozen=True)
class Unknowns:
    """In a point of the `misfit`, the free parameters come first, then the weights, then the initial values."""

    misfit: Misfit
    correction: Correction
    box: Box
    """Of the free parameters."""

    @classmethod
    def of(cls, trials: Trials, uncorrected: Misfit, section: CorrectionSection) -> Self:
        """`uncorrected` is the misfit of the trials, or one that starts from better values."""
        scales = trials.scales(uncorrected)
        correction = _correction(trials, scales, section)
        sizes = [weight.size for weight in correction.weights]
        if (count := len(sizes) + len(uncorrected.sizes)) > MAX_UNKNOWNS:
            raise InputError(
                f"correction: {count:,} weights, parameters and initial values are past the limit of {MAX_UNKNOWNS:,}; "
                "free fewer entries or equations"
            )
        tangents = len(sizes) + len(uncorrected.parameters) + len(trials.system.states)
        trials.setup.reserve(tangents * len(trials.system.outputs) // (2 * len(trials.measured)), is_taped=True)
        parameters = np.concatenate([uncorrected.parameters, np.zeros(len(sizes))])
        system = corrected(trials.system, correction)
        misfit = replace(
            uncorrected,
            integrator=integrator_of(trials.setup, system, uncorrected.experiments[0], parameters),
            parameters=parameters,
            parameter_sizes=np.concatenate([trials.setup.box.sizes(uncorrected.parameters), sizes]),
            state_sizes=np.array([scales.size(name) for name in system.unknowns]),
        )
        return cls(misfit, correction, trials.setup.box)

    @property
    def count(self) -> int:
        return len(self.misfit.sizes)

    @property
    def weights(self) -> slice:
        return slice(len(self.box.start), len(self.misfit.parameters))

    @property
    def corrective(self) -> NDArray[np.bool_]:
        """What is presumed to be small: the weights or, if there are none, the changes of the parameters."""
        chosen = np.zeros(self.count, dtype=bool)
        chosen[self.weights if self.correction.weights else slice(len(self.box.start))] = True
        return chosen

    @property
    def naming(self) -> Naming:
        misfit = self.misfit
        return Naming(misfit.integrator.system.parameters, misfit.parameters, misfit.parameter_sizes)

    def started(self, generator: np.random.Generator) -> Self:
        """With the point zero at a start of the correction's."""
        parameters = self.misfit.parameters.copy()
        parameters[self.weights] = self.correction.start(generator)
        return replace(self, misfit=replace(self.misfit, parameters=parameters))

    def variables(self, point: Array) -> Variables:
        box, misfit, count = self.box, self.misfit, len(self.box.start)
        if np.isinf([box.low, box.high]).all():
            return Variables(point)
        low, high = np.full(self.count, -np.inf), np.full(self.count, np.inf)
        low[:count], high[:count] = ([box.low, box.high] - misfit.parameters[:count]) / misfit.sizes[:count]
        return Variables(point, (low, high))

    def names(self, labels: Sequence[str]) -> list[str]:
        system = self.misfit.integrator.system
        initial = (
            f"initial {system.states[state]}" + (f" in batch {label}" if labels[1:] else "")
            for label, experiment in zip(labels, self.misfit.experiments, strict=True)
            for state in experiment.free
        )
        return [*system.parameters, *initial]


def _correction(trials: Trials, scales: Scales, section: CorrectionSection) -> Correction:
    system = trials.system
    states = system.states
    if section.kind == "parameters":
        return Linear([], scales)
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
