"""What a user states of an aquifer's wells, rivers, layers and forecasts."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, Discriminator, Tag, ValidationInfo, field_validator, model_validator

from parinv.base.settings import Count, Number, Positive, Section, locate
from parinv.data.shape_settings import Corners, RecognisedFile, ShapeFile, is_shape_file
from parinv.inference.guesses import StatedNumber, one_or_by_name
from parinv.pde.settings import FIELD_SUFFIXES, Field, Series, Spatial

MAX_LAYERS = 20

Amount = Spatial | StatedNumber
Level = Amount | Series
"""With a storage it may also vary in time, as a list or as a file of times and values."""
Label = Annotated[str, pydantic.Field(min_length=1, max_length=200)]
_Rate = Number | StatedNumber
_Schedule = Spatial | StatedNumber | Series
_Rates = Annotated[
    Annotated[_Schedule | Annotated[list[_Rate], pydantic.Field(min_length=1)], Tag("for all")]
    | Annotated[dict[str, _Schedule], Tag("by name")],
    Discriminator(lambda given: "for all" if isinstance(given, dict) and "file" in given else one_or_by_name(given)),
]


class Pumping(Section):
    """A well that takes water, as in `Pumping(name="P1", x=0, y=0, radius=0.1, rate=788)`; or many, from a file."""

    name: Label
    """With `points`, the attribute that holds their names."""
    x: Number | None = None
    """Where it is."""
    y: Number | None = None
    """See `x`."""
    points: Annotated[ShapeFile | None, RecognisedFile] = None
    """In place of x and y, a GIS file or a table with a well at each point."""
    radius: Positive = 0.1
    """Of the screen."""
    rate: _Rates
    """What is taken out; or a list or a table with one for each survey. With `points`, the attribute with it.
    With a storage it starts at time 0, and may be [[time, rate], ...], a file of those, or a table by test."""
    scale: Number = 1.0
    """A factor on the rates in that attribute: −1 if they are negative, as MODFLOW's are."""
    layer: Count = 1
    """Counted from the top."""

    @property
    def place(self) -> tuple[float, float]:
        assert self.x is not None and self.y is not None
        return self.x, self.y

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if [self.x is None, self.y is None] != [bool(self.points)] * 2:
            raise ValueError("give either x and y, or points")
        if any(
            isinstance(each, str)
            for each in (self.rate.values() if isinstance(self.rate, dict) else [] if self.points else [self.rate])
        ):
            raise ValueError("the rate must be a number; only with `points` can it name an attribute")
        if not isinstance(self.rate, str):
            self.refuse_idle("unless the rate names an attribute", "scale")
        return self


class Drain(Section):
    """It takes conductance × (head − stage) where the head is higher, and gives nothing back."""

    name: Label
    """By which its flux is gauged and forecast."""
    line: Annotated[ShapeFile | Corners | str, RecognisedFile]
    """A file, [[x, y], ...], or a curve of the mesh. Single points are springs."""
    stage: Level
    """Its water level: a number, a formula, or a table of x, y and the stage at gauges. Or a series in time."""
    conductance: Amount
    """For each unit of length, or for each spring."""
    layer: Count = 1
    """Counted from the top."""


class River(Drain):
    """It takes conductance × (head − stage), or gives. With no `bed` it is any head-dependent boundary."""

    bed: Spatial | None = None
    """Once the head is below this, the river loses no faster."""


class Leakage(Section):
    """Through a covering layer, the aquifer gains (head − its own head) / resistance."""

    resistance: Amount
    """The cover's thickness over its vertical conductivity: a time."""
    head: Level = 0.0
    """Above the cover."""


class Layer(Section):
    """One of a stack of aquifers. The fields of the second and third are called m_2 and m_3."""

    bottom: Spatial | None = None
    """With it the layer is unconfined, and its field is a conductivity."""
    top: Spatial | None = None
    """Where it becomes confined."""
    leakance: Amount | None = None
    """To the layer below: the vertical conductivity between them, over the distance."""
    head: dict[str, Level] | None = None
    """Its fixed heads; by default the model's."""
    storage: Amount | None = None
    """Its storativity or specific yield; by default the model's."""
    prior: Field | None = None
    """That of its field; by default `[prior]`. In Python, fields are among the problem's unknowns instead."""


class Adjusted(Section):
    """How a MODFLOW package differs from its file."""

    factor: Positive | StatedNumber = 1.0
    """On its conductances or rates."""
    shift: Number | StatedNumber = 0.0
    """Of its stages or heads."""


class Units(Section):
    """Labels for the report. Nothing is converted."""

    length: Annotated[str, pydantic.Field(max_length=20)]
    """Such as "m"."""
    time: Annotated[str, pydantic.Field(max_length=20)]
    """Such as "d"."""


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, float]:
    flat: dict[str, float] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _dotted(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < float("inf"):
            flat[prefix + key] = float(value)
        else:
            raise ValueError(f"{prefix}{key} needs a number")
    return flat


class Threshold(Section):
    """Values whose chance of being passed is wanted."""

    head: Number | None = None
    """At a well."""
    drawdown: Number | None = None
    """Its fall from the present head."""
    flux: Number | None = None
    """Out of the aquifer."""


class Scenario(Section):
    """Changed stresses, by their dotted keys, as in `Scenario(scale={"forcing.mean": 0.75})`."""

    scale: Annotated[dict[str, Any], AfterValidator(_dotted)] = {}
    """Factors, as in `{ forcing.mean = 0.75, pumping.P1.rate = 2 }`."""
    shift: Annotated[dict[str, Any], AfterValidator(_dotted)] = {}
    """Additions, as in `{ rivers.brook.stage = -0.5 }`."""
    set: dict[str, Any] = {}
    """New values, or new wells, rivers and drains, as in `{ pumping.P2 = { x = 900, y = 400, rate = 500 } }`."""
    recharge: Literal["new", "same"] = "new"
    """Whether the recharge's random part is drawn anew, as for another year, or is the one that the last survey saw."""
    duration: Positive | None = None
    """With a storage, how far past the records' end it looks, with the changes made there; by default as long again."""
    thresholds: dict[str, Number | Threshold] = {}
    """By name: a head at a well, or the flux of anything else."""
    samples: Annotated[Count, pydantic.Field(ge=20, le=100_000)] = 100
    """Draws from the posterior, each run through the whole model."""

    @field_validator("set")
    @classmethod
    def _with_whole_paths(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, dict):
            return {key: cls._with_whole_paths(each, info) for key, each in value.items()}
        if isinstance(value, list):
            return [cls._with_whole_paths(each, info) for each in value]
        is_file = is_shape_file(value) or (isinstance(value, str) and value.lower().endswith(FIELD_SUFFIXES))
        return locate(Path(value), info) if is_file else value


class Stresses(Section):
    """The parts of an aquifer that a job states beside its `[model]`."""

    pumping: list[Pumping] = []
    """Wells."""
    rivers: list[River] = []
    """Rivers, lakes' shores and other head-dependent boundaries."""
    drains: list[Drain] = []
    """Drains, ditches and springs."""
    layers: Annotated[list[Layer], pydantic.Field(max_length=MAX_LAYERS)] = []
    """From the top down, if there are several."""
    forecasts: dict[Label, Scenario] = {}
    """By name."""
