"""Numbers that a user can only guess. Each becomes a scalar with a prior, named by its dotted key."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from parinv.base.settings import Number, Positive, Section
from parinv.inference.unknowns import Scalar

USUAL_FACTOR = 2.0
_Value = Number | Annotated[list[Number], Field(min_length=2, max_length=3)]


class Guess(Section):
    """A number that the data may refine, as in `Guess(2e-4, factor=3)` or `Guess(100, std=2)`."""

    guess: _Value
    """The likeliest value. A length may have one for each axis, and they keep their ratios."""
    factor: Number | None = Field(None, gt=1)
    """One standard deviation of its logarithm is ln `factor`; by default 2."""
    std: Positive | None = None
    """Or the standard deviation of a normal prior, for a number that may have either sign."""

    positional = ("guess",)
    if TYPE_CHECKING:

        def __init__(self, guess: float | list[float], **prior: Any) -> None: ...

    @property
    def scalar(self) -> Scalar:
        first = self.guess[0] if isinstance(self.guess, list) else self.guess
        return Scalar(first, std=self.std) if self.std else Scalar(first, factor=self.factor or USUAL_FACTOR)

    @model_validator(mode="after")
    def _has_one_width(self) -> Self:
        if self.std and self.factor:
            raise ValueError("give either factor or std")
        if not (self.guess or self.std):
            raise ValueError("a guess of 0 needs a std")
        return self


class Known(Section):
    """A number that is not to be estimated, as in `Known(1500)`."""

    known: _Value
    """Its value."""

    positional = ("known",)
    if TYPE_CHECKING:

        def __init__(self, known: float | list[float]) -> None: ...


def stated(given: Any) -> Any:
    """What is given, without the word on how well it is known."""
    return given.guess if isinstance(given, Guess) else given.known if isinstance(given, Known) else given


def _single(given: Guess | Known) -> Guess | Known:
    if isinstance(stated(given), list):
        raise ValueError("one number is needed")
    return given


def _length(given: Guess | Known) -> Guess | Known:
    if min(value if isinstance(value := stated(given), list) else [value]) <= 0:
        raise ValueError("it must be greater than 0")
    if isinstance(given, Guess) and given.std:
        raise ValueError("it cannot be negative, so give a factor in place of std")
    return given


def _size(given: Guess | Known) -> Guess | Known:
    return given if given == Known(0) else _length(_single(given))


StatedNumber = Annotated[Guess | Known, AfterValidator(_single)]
StatedSize = Annotated[Guess | Known, AfterValidator(_size)]
"""Of a standard deviation, which may be known to be 0."""
StatedLength = Annotated[Guess | Known, AfterValidator(_length)]


def one_or_by_name(given: Any) -> str:
    """Which of the two a table is: a `Guess` or a `Known` is a table too."""
    is_named = isinstance(given, dict) and not given.keys() & {*Guess.model_fields, *Known.model_fields}
    return "by name" if is_named else "for all"


class GuessName(str):
    """A dotted key, which is no formula."""


@dataclass
class Guesses:
    """It collects those of one term."""

    by_default: bool
    """Whether a plain number for a statistic is one."""
    prefix: str = ""
    scalars: dict[str, Scalar] = field(default_factory=dict)

    def name_of(self, key: str, given: Any, is_statistic: bool = True) -> str | None:
        """The name of the scalar that stands for `given`, if it is a guess. Zero, a formula and a file are known."""
        if self.by_default and is_statistic and isinstance(given, int | float | list) and given:
            given = Guess(given)
        if not isinstance(given, Guess):
            return None
        self.scalars[self.prefix + key] = given.scalar
        return GuessName(self.prefix + key)

    def resolved(self, key: str, given: Any, is_statistic: bool = True) -> Any:
        """That name, or else what is stated."""
        return self.name_of(key, given, is_statistic) or stated(given)
