"""The look that all figures share."""

from typing import Any

from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 130,
    "text.parse_math": False,  # users' names stay text
}
FITTED, OBSERVED, TRUE, BEFORE = "#0072b2", "#222222", "#d55e00", "#999999"


def new_figure(
    caption: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.2, 3.2)
) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) array of axes, each `size` inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    figure.set_label(caption)
    return figure, figure.subplots(rows, columns, squeeze=False)
