"""Which figures a result gets, and saving them."""

from collections.abc import Callable, Iterator
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from parinv.atomic import replacing
from parinv.report import convergence, field, series, states
from parinv.report.style import STYLE
from parinv.stored import Stored

DRAWERS: list[Callable[[Stored], Iterator[tuple[str, Figure]]]] = [
    field.figures,
    series.figures,
    states.figures,
    convergence.figures,
]
"""Each yields, by name, the figures for which the result holds the data. A figure's label is its caption."""


def save_figures(folder: Path) -> None:
    stored = Stored(folder)
    with rc_context(STYLE):
        for drawer in DRAWERS:
            for name, figure in drawer(stored):
                (folder / "figures").mkdir(exist_ok=True)
                with replacing(folder / "figures" / f"{name}.png") as path:
                    figure.savefig(path)
