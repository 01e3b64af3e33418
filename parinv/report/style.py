"""The look that all figures share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from parinv.stored import Stored

STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "date.converter": "concise",
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 130,
    "text.parse_math": False,  # users' names stay text
}
FITTED, OBSERVED, TRUE, BEFORE = "#0072b2", "#222222", "#d55e00", "#999999"
EARTH = ListedColormap(colormaps["YlOrBr"](np.linspace(0, 0.8, 256)))
"""Light enough for lines and names to show on it."""


def new_figure(
    caption: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.2, 3.2)
) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) array of axes, each `size` inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    figure.set_label(caption)
    return figure, figure.subplots(rows, columns, squeeze=False)


def time_axis(stored: Stored, view: str, times: Any, batch: int = 0, is_dated: bool = True) -> tuple[Any, str]:
    """Where to draw these times of a batch, and the axis's label. Dates are shown in their own zone."""
    if is_dated and f"{view}/starts" in stored:
        start = pd.Timestamp(stored[f"{view}/starts"][batch])
        since = np.rint(1e6 * stored[f"{view}/seconds"] * times).astype("timedelta64[us]")
        return start.tz_localize(None).to_datetime64() + since, f"date ({start.tzname()})" if start.tz else "date"
    return times, f"time ({stored[f'{view}/unit']})" if f"{view}/unit" in stored else "time"
