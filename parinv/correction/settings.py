"""What a user states of a correction."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from parinv.base.settings import Count, LowerCase, Name, NonNegative, Number, Positive, Section

Names = Annotated[list[str], Field(min_length=1)]


class Evanescence(Section):
    """The penalties of the evanescent method, which add to the plain sum of squared errors."""

    lambda1: NonNegative = 1e-3
    """On the change, since the last anchor, of the weights among measured states, and of the free parameters."""
    lambda2: NonNegative = 1e-3
    """On that of the weights from hidden states to measured ones."""
    lambda3: NonNegative = 1e-3
    """On that of the fitted initial values."""
    lambda4: NonNegative = 1e-4
    """On the size of the correction."""
    lambda5: NonNegative = 0.0
    """On the difference between the norms of those two groups of weights."""
    rounds: Annotated[Count, Field(le=10_000_000)] | None = None
    """How often the anchors move at most: by default 20,000 times for Adam, and 1,000 for the proximal loop."""
    epsilon: NonNegative = 1e-12
    """A loss below this ends the fit."""
    learning_rate: Positive = 1e-3
    """Adam's step."""


class Correction(Section):
    """A term with unknown weights that is added to a model's rates, as in `Correction(kind="network", units=4)`."""

    kind: Annotated[Literal["linear", "network", "parameters"], LowerCase] = "linear"
    """What is added to the rates: C y, or a small neural network. With "parameters", only the free ones change."""
    mask: list[list[Literal[0, 1]]] | None = None
    """Which entries of C are free. Rows and columns follow the order of `model.rates`."""
    equations: Names | None = None
    """The states whose rates are corrected. By default all; but a network leaves alone a rate that only names a hidden
    state, as x' = v does, since that says what the hidden state is."""
    inputs: Names | None = None
    """What the correction reads: states, algebraic variables, known inputs or `t`. By default the states, and for a
    network the known inputs too."""
    units: Annotated[Count, Field(le=128)] = 8
    """The width of the network's one layer."""
    starts: Annotated[Count, Field(le=10_000)] = 8
    """How many random starts the network gets."""
    held_out: Annotated[Number, Field(gt=0, le=0.5)] = 0.2
    """The share of each record on which a network's start and penalty are chosen. The last fit uses it too."""
    penalty: Positive | None = None
    """The weight of the penalty on the correction, as the summary reports it. By default the data choose it."""
    first_row: Annotated[Literal["pinned", "fitted"], LowerCase] | None = None
    """Whether the measured states start exactly from each batch's first row, or it is fitted like any other row: by
    default, where a file has a stated noise. Made records have noise in their first rows only with "fitted"."""
    known_initial: list[str] = []
    """Hidden states whose `model.initial` is known, and no guess."""
    method: Annotated[Literal["gauss-newton", "proximal", "adam"], LowerCase] = "gauss-newton"
    """The last two minimise the evanescent loss: by TAO between moves of the anchors, or by Adam."""
    evanescent: Evanescence = Evanescence()

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.mask is not None and self.kind != "linear":
            raise ValueError('a mask belongs to kind = "linear"; a network takes equations = ["NAME", ...]')
        if self.kind == "parameters" and (self.equations or self.inputs):
            raise ValueError('kind = "parameters" adds no term, so it takes no equations or inputs')
        if self.kind != "network":
            self.refuse_idle('unless kind = "network"', "units", "starts", "held_out")
        if self.kind == "parameters":
            weights = ("evanescent.lambda2", "evanescent.lambda4", "evanescent.lambda5")
            self.refuse_idle('with kind = "parameters", which has no weights', *weights)
        return self

    @model_validator(mode="after")
    def _suits_its_method(self) -> Self:
        if self.method != "gauss-newton":
            self.refuse_idle(f'with method = "{self.method}"', "penalty", "starts", "held_out")
        elif "method" not in self.model_fields_set:  # a job may name it to compare it with the others
            self.refuse_idle('unless method is "proximal" or "adam"', "evanescent")
        if self.method == "proximal":
            self.refuse_idle('unless method = "adam"', "evanescent.learning_rate")
        return self


class TrueSystem(Section):
    """The truth of a correction: to make records from, and to compare with."""

    rates: dict[Name, Number | str] = {}
    """The true rate of each state for which it is not the model's."""
    initial: dict[Name, Number] | list[dict[Name, Number]] = {}
    """The true initial values where they are not the model's: one table, or a list with one for each batch."""

    @property
    def tables(self) -> list[dict[str, float]]:
        return self.initial or [{}] if isinstance(self.initial, list) else [self.initial]
