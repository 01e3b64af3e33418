"""Which figures a result gets, and saving them."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matplotlib import rc_context
from matplotlib.figure import Figure

from parinv.report import (
    aquifer,
    convergence,
    field,
    inertia,
    plant,
    records,
    series,
    spectra,
    states,
    sweep,
    verification,
)
from parinv.report.files import mark
from parinv.report.style import STYLE
from parinv.stored import Stored

DRAWERS: list[Callable[[Stored], Iterator[tuple[str, Figure]]]] = [
    aquifer.figures,
    field.figures,
    records.figures,
    inertia.figures,
    spectra.figures,
    plant.figures,
    series.figures,
    states.figures,
    sweep.figures,
    convergence.figures,
    verification.figures,
]
"""Each yields, by name, the figures for which the result holds the data. A figure's label is its caption."""


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    width: int
    """In a page's pixels."""


def pictures(stored: Stored) -> list[Picture]:
    drawn = []
    with rc_context(STYLE):
        for drawer in DRAWERS:
            for name, figure in drawer(stored):
                png = io.BytesIO()
                figure.savefig(png, format="png", metadata={"Software": mark(name)})
                drawn.append(Picture(name, str(figure.get_label()), png.getvalue(), round(105 * figure.get_figwidth())))
    return drawn
