"""The job of kind "equations" that has a `[correction]`."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from parinv.base.settings import Count, File, LowerCase, Name, NonNegative, Number, Positive, Section
from parinv.inference.unknowns import Scalar
from parinv.job.equations.schema import EquationsJob, Formula
from parinv.scores.rule import Rule

MAX_UNITS = 128
Names = Annotated[list[str], Field(min_length=1)]


class EvanescentSection(Section):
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


class CorrectionSection(Section):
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
    units: Annotated[Count, Field(le=MAX_UNITS)] = 8
    """The width of the network's one layer."""
    starts: Annotated[Count, Field(le=10_000)] = 8
    """How many random starts the network gets."""
    held_out: Annotated[Number, Field(gt=0, le=0.5)] = 0.2
    """The share of each record on which a network's start and penalty are chosen. The last fit uses it too."""
    penalty: Positive | None = None
    """The weight of the penalty on the correction, as the summary reports it. By default the data choose it."""
    first_row: Annotated[Literal["pinned", "fitted"], LowerCase] = "pinned"
    """Whether the measured states start exactly from each batch's first row, or it is fitted like any other row. Made
    records have noise in their first rows only if these are fitted."""
    known_initial: list[str] = []
    """Hidden states whose `model.initial` is known, and no guess."""
    method: Annotated[Literal["gauss-newton", "proximal", "adam"], LowerCase] = "gauss-newton"
    """The last two minimise the evanescent loss: by TAO between moves of the anchors, or by Adam."""
    evanescent: EvanescentSection = EvanescentSection()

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


class ValidationSection(Section):
    """Records that the fit never sees, through which the corrected model runs freely."""

    file: File | None = None
    """By default `observations.held_out`, or the file of the observations with other `columns`."""
    columns: dict[str, str] | None = None
    """As `observations.columns`, which is the default."""
    settle: Annotated[Number, Field(ge=0, le=0.5)] = 0.1
    """The first share of each batch, which serves to find its hidden initial values and is not scored. With 0 they are
    those of the first fitted batch, and the whole record is scored."""


class TruthSection(Section):
    """The true system: to make records from, and to compare with. Any other key is a parameter's true value."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number] = Field(init=False)

    rates: dict[Name, Formula] = {}
    """The true rate of each state for which it is not the model's."""
    initial: dict[Name, Number] | list[dict[Name, Number]] = {}
    """The true initial values where they are not the model's: one table, or a list with one for each batch."""


class CorrectionJob(EquationsJob):
    correction: CorrectionSection
    validation: ValidationSection | None = None
    truth: TruthSection | None = None  # type: ignore[assignment]

    @model_validator(mode="after")
    def _is_deterministic(self) -> Self:
        if self.forcing:
            raise ValueError("[correction] needs known inputs, so it cannot be combined with a random [forcing]")
        scoring = [f"score.{key}" for key in Rule.model_fields if key != "kind" or self.score.kind != _QUADRATIC]
        because = "with a [correction], which fits the samples themselves by least squares from one start"
        self.refuse_idle(because, "features", "scan", "observations.cut", *scoring)
        if self.correction.method == "adam":
            keys = ("optimiser.petsc", "optimiser.max_iterations")
            self.refuse_idle('with method = "adam", which is not TAO\'s and ends after evanescent.rounds', *keys)
        if self.correction.kind == "parameters" and not any(isinstance(p, Scalar) for p in self.parameters.values()):
            raise ValueError('correction.kind = "parameters" needs a free one, as NAME = { start = 1 } in [parameters]')
        return self

    @model_validator(mode="after")
    def _has_one_validation_record(self) -> Self:
        if self.validation and self.observations.held_out:
            self.refuse_idle("beside observations.held_out", "validation.file", "validation.columns")
        elif self.validation and self.validation.file is None and self.validation.columns is None:
            raise ValueError(
                "validation: give a file, or the columns of the observations' file that hold the validation record"
            )
        return self

    def may_read(self, name: str) -> bool:
        return self.correction.kind != "parameters" or super().may_read(name)

    @property
    def other_files(self) -> list[File | None]:
        return [*super().other_files, self.validation.file if self.validation else None]

    @property
    def is_validated(self) -> bool:
        return bool(self.validation or self.observations.held_out)

    def plain(self) -> EquationsJob:
        """The job with no correction."""
        shared: dict[str, Any] = {name: getattr(self, name) for name in EquationsJob.model_fields}
        shared["truth"] = self.truth.model_extra if self.truth else {}
        return EquationsJob.model_construct(**shared)


_QUADRATIC = "least-squares"
