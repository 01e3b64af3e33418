"""What a user states: unknowns, and terms that compare models with data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from parinv.base.errors import InputError, require_type
from parinv.base.settings import Section
from parinv.inference.guesses import Guess, Guesses, Known
from parinv.inference.settings import Optimiser, RecordErrors, Uncertainty
from parinv.inference.unknowns import Scalar
from parinv.scores.rule import Rule
from parinv.scores.series import Features
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.problem.roles import Physics

Noise = float | str | Guess | Known
"""A standard deviation, or the name of the unknown that is."""


@dataclass(frozen=True)
class Term:
    """A model beside data, and how the two are compared. A problem's objective is the sum of its terms' scores.

    `Term(model, records, noise=0.01)` simulates an ensemble of the model, adds the sensors' noise, and scores how well
    that distribution predicts the records.
    """

    model: "Physics"
    data: Any = None
    """Records or wells, or a data frame laid out like their file. With no readings, they are made from the truth."""
    noise: Noise | Mapping[str, Noise] = 0.0
    """The standard deviation of a reading's error: one for all, or by quantity. Text names an unknown."""
    _: KW_ONLY
    score: Rule = field(default_factory=Rule)
    scenarios: int | None = None
    """The size of the ensemble; by default 64 for a PDE and 800 for time series."""
    held_out: Any = None
    """Data like `data`, which are not fitted but verify the fit."""
    features: Features | None = None
    """For time series, what is scored in place of the samples."""
    window: tuple[float, float] | None = None
    """For time series, the first and last time that are scored."""
    cut: bool = False
    """Cut long records into batches as long as the window. The time before it is each simulation's warm-up."""
    noise_floor: float | None = None
    """For wells, the least noise that the default score assumes."""
    errors: RecordErrors | None = None
    """For records of wells in time, what they may hold beside the noise."""
    screen: bool = True
    """For wells and equations, set aside the readings that the others contradict."""

    def __post_init__(self) -> None:
        if not hasattr(self.model, "simulator"):
            raise InputError(f"Term: {type(self.model).__name__} is no model; give Equations(...) or Pde(physics, ...)")
        require_type("Term: the score", self.score, Rule)
        require_type("Term: the features", self.features or Features(), Features)

    def refuse(self, because: str, *options: str) -> None:
        """For a model that has no use for these."""
        for option in options:
            if getattr(self, option) not in (None, False):
                raise InputError(f"Term({option}=...) has no effect {because}")


@dataclass(frozen=True)
class Problem:
    """Named unknowns, and the terms that tell of them. Models refer to the unknowns by name, and may share them.

    With a `truth` and no readings it is a twin experiment: the data are made by the model, and the estimate is compared
    with the truth.
    """

    unknowns: Mapping[str, Any]
    """Each a `Scalar`, a `Field` or a `Correction`."""
    terms: Sequence[Term]
    _: KW_ONLY
    truth: Mapping[str, Any] | None = None
    """True values by name. That of a field may be a formula in x, y and z, or "prior" for a draw from its prior."""
    scan: int | None = None
    """How many points between the scalars' bounds to try first; by default 16 for each of up to 3."""
    optimiser: Optimiser = field(default_factory=Optimiser)
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    outputs: Sequence[Callable[[Result, Mapping[str, Any], Posterior | None], None]] = ()
    """Each adds to a command's result, given the unknowns' values and any posterior: a grid's total inertia, say."""

    def __post_init__(self) -> None:
        if not (isinstance(self.terms, Sequence) and self.terms and all(isinstance(t, Term) for t in self.terms)):
            raise InputError("Problem: give the terms as a list, such as [Term(model, data)]")
        for name, unknown in self.unknowns.items():
            if not isinstance(unknown, Section):
                raise InputError(
                    f"Problem: the unknown '{name}' must be a Scalar, a Field or a Correction; "
                    "write a known number into the model, or among the constants of its Equations"
                )
        require_type("Problem: the optimiser", self.optimiser, Optimiser)
        require_type("Problem: the uncertainty", self.uncertainty, Uncertainty)

    @property
    def scalars(self) -> dict[str, Scalar]:
        return {name: unknown for name, unknown in self.unknowns.items() if isinstance(unknown, Scalar)}

    def guesses_of(self, term: Term) -> Guesses:
        """An empty collection. Those of later terms are named as `term_2.forcing.std`."""
        number = next(number for number, each in enumerate(self.terms, 1) if each is term)
        return Guesses(self.uncertainty.guesses, f"term_{number}." if number > 1 else "")
