"""Maps of a field with its wells."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from matplotlib.tri import Triangulation

from parinv.base.chain import Array
from parinv.report.style import EARTH, FITTED, OBSERVED, new_figure
from parinv.stored import Stored

_TITLES = {"truth": "Truth", "estimate": "Estimate", "prior_mean": "Prior mean"}
_MOST_SAMPLES = 3


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "mesh/points" not in stored:
        return
    if "field/titles" in stored:
        titles = dict(zip(stored["field/prefixes"], stored["field/titles"], strict=True))
    else:  # format 1 need not name its one field
        titles = {"": "ln k" if stored.job["model"]["kind"] == "darcy" else "m"}
    are_uniform = stored["field/is_uniform"] if "field/is_uniform" in stored else [False] * len(titles)
    for (prefix, title), is_uniform in zip(titles.items(), are_uniform, strict=True):
        yield from () if is_uniform else _field_figures(stored, prefix, title)
    if "tables/predictions" in stored and not (is_for_a_client(stored) or "records/is_drawdown" in stored):
        yield "wells", _wells(stored)


def is_papers_study(stored: Stored) -> bool:
    """Those have the first paper's prior, and are shown as it shows them."""
    return bool(stored.job.get("prior", {}).get("gamma"))


def is_for_a_client(stored: Stored) -> bool:
    return "aquifer/fields" in stored and not is_papers_study(stored)


def label_of(stored: Stored, layer: int) -> str:
    quantity, unit = stored["aquifer/quantity"][layer], stored["aquifer/unit"][layer]
    return f"{quantity} ({unit})" if unit else quantity


def on_logarithmic_scale(logarithms: Iterable[Array]) -> LogNorm:
    values = np.concatenate([*logarithms])
    return LogNorm(*np.exp([values.min() - 1e-2, values.max() + 1e-2]))


def ticks_in_plain(bar: Any) -> None:
    decades = np.log10(bar.vmax / bar.vmin)
    bar.locator = MaxNLocator(5) if decades < 0.7 else LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    bar.ax.yaxis.set_major_formatter("{x:g}")
    bar.ax.yaxis.set_minor_formatter(NullFormatter())


def _field_figures(stored: Stored, prefix: str, name: str) -> Iterator[tuple[str, Figure]]:
    maps, layers = _Maps(stored), stored["aquifer/fields"].tolist() if is_for_a_client(stored) else []
    layer = next((number for number, each in enumerate(layers) if prefix == (f"{each}_" if number else "")), None)

    def drawn(caption: str, fields: dict[str, Array]) -> Figure:
        if layer is None and name != "ln S":
            return maps.draw(caption, fields, name)
        scale = {"norm": on_logarithmic_scale(each[maps.is_shown] for each in fields.values()), "cmap": EARTH}
        caption += f", in layer {layer + 1}" if layer is not None and len(layers) > 1 else ""
        return maps.draw(
            caption,
            {title: np.exp(each) for title, each in fields.items()},
            "storage" if layer is None else label_of(stored, layer),
            **scale,
        )

    fields = {
        title: stored[f"field/{prefix}{key}"] for key, title in _TITLES.items() if f"field/{prefix}{key}" in stored
    }
    yield prefix + "field", drawn("The field and the wells", fields)
    spreads = {"Standard deviation": stored[f"field/{prefix}std"]} if f"field/{prefix}std" in stored else {}
    if {"Truth", "Estimate"} <= fields.keys():
        spreads["Error of the estimate"] = np.abs(fields["Estimate"] - fields["Truth"])
        spreads["Error of the prior mean"] = np.abs(fields["Prior mean"] - fields["Truth"])
    if spreads:
        yield (
            prefix + "uncertainty",
            maps.draw("How far off the estimate may be", spreads, name, cmap="magma_r", vmin=0),
        )
    numbers = [number for number in range(1, _MOST_SAMPLES + 1) if f"field/{prefix}sample_{number}" in stored]
    if numbers:
        samples = {f"Sample {number}": stored[f"field/{prefix}sample_{number}"] for number in numbers}
        yield prefix + "samples", drawn("Fields drawn from the posterior", samples)


class _Maps:
    def __init__(self, stored: Stored) -> None:
        points, cells, self._wells = stored["mesh/points"], stored["mesh/cells"], stored["wells/points"]
        flat = points.shape[1] == 2
        self._views = [PlanView(points, cells)] if flat else [_Section(points, cells, axis) for axis in (2, 1)]
        self._shown = "." if flat else ", on two planes through the middle of the mesh, with all wells projected."
        self._window, self.is_shown = None, np.ones(len(points), bool)
        mesh = stored.job.get("model", {}).get("mesh")
        if isinstance(mesh, dict) and mesh.get("radius") and (reach := 1.5 * np.ptp(self._wells, axis=0).max()):
            middle = (self._wells.min(axis=0) + self._wells.max(axis=0)) / 2  # a disc is far wider than its wells
            self._window, self.is_shown = (
                np.add.outer(middle, [-reach, reach]).ravel(),
                (abs(points - middle) < reach).all(axis=1),
            )
        self._height = 0.6 + np.clip(2.4 * np.ptp(points[:, 1]) / np.ptp(points[:, 0]), 0.8, 4.5)

    def draw(self, caption: str, fields: dict[str, Array], unit: str, **style: Any) -> Figure:
        """Side by side, on one scale of colours."""
        width = 3.2 if len(fields) > 1 else 4.0
        figure, grid = new_figure(caption + self._shown, len(self._views), len(fields), (width, self._height))
        if "norm" not in style:
            style = {"vmin": min(map(np.min, fields.values())), "vmax": max(map(np.max, fields.values()))} | style
        size = np.clip(1500 / len(self._wells), 1, 18)
        for view, row in zip(self._views, grid, strict=True):
            for axes, (title, values) in zip(row, fields.items(), strict=True):
                colours = view.draw(axes, values, **style)
                axes.scatter(*self._wells[:, view.axes].T, s=size, c="white", edgecolors=OBSERVED, linewidths=0.4)
                axes.set_title(title)
                if self._window is not None:
                    axes.axis(self._window)
        bar = figure.colorbar(colours, ax=grid, shrink=0.8, label=unit, pad=0.02)
        if "norm" in style:
            ticks_in_plain(bar)
        return figure


class PlanView:
    """Values on triangles."""

    axes = (0, 1)

    def __init__(self, points: Array, cells: Any) -> None:
        self.triangles = Triangulation(points[:, 0], points[:, 1], cells)

    def draw(self, axes: Any, values: Array, **style: Any) -> Any:
        colours = axes.tripcolor(self.triangles, values, shading="gouraud", **style)
        width, height = np.ptp(self.triangles.x), np.ptp(self.triangles.y)
        axes.set(xlabel="xyz"[self.axes[0]], ylabel="xyz"[self.axes[1]], xmargin=0, ymargin=0)
        axes.set_box_aspect(np.clip(height / width, 0.25, 4))
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.ticklabel_format(useOffset=False, scilimits=(-4, 8))  # map coordinates in full
        return colours


class _Section(PlanView):
    """Where a plane across `normal` cuts the tetrahedra."""

    def __init__(self, points: Array, cells: Any, normal: int) -> None:
        self.axes = (0, 3 - normal)
        # A little off the middle, where a regular mesh has a layer of vertices.
        heights = points[:, normal] - points[:, normal].min() - 0.5001 * np.ptp(points[:, normal])
        below = (heights[cells] < 0).sum(axis=1)
        cells, below = cells[below % 4 > 0], below[below % 4 > 0]
        cells = np.take_along_axis(cells, np.argsort(heights[cells], axis=1), axis=1)
        cuts = [
            (1, [0, 0, 0], [1, 2, 3]),
            (3, [0, 1, 2], [3, 3, 3]),
            (2, [0, 0, 1], [2, 3, 3]),
            (2, [0, 1, 1], [2, 3, 2]),
        ]
        self._low = np.concatenate([cells[below == count][:, low].ravel() for count, low, _ in cuts])
        self._high = np.concatenate([cells[below == count][:, high].ravel() for count, _, high in cuts])
        self._share = heights[self._low] / (heights[self._low] - heights[self._high])
        corners = np.column_stack([self._on_plane(points[:, axis]) for axis in self.axes])
        super().__init__(corners, np.arange(len(corners)).reshape(-1, 3))

    def draw(self, axes: Any, values: Array, **style: Any) -> Any:
        return super().draw(axes, self._on_plane(values), **style)

    def _on_plane(self, values: Array) -> Array:
        return values[self._low] + self._share * (values[self._high] - values[self._low])


def _wells(stored: Stored) -> Figure:
    table = stored.table("predictions").dropna(subset="observed").head(3000)
    figure, [[axes]] = new_figure("Each reading, and the fitted ensemble's mean ± two standard deviations there.")
    mean, spread = table["ensemble_mean"], 2 * np.hypot(table["ensemble_std"], stored.summary["assumed_noise"])
    axes.vlines(mean, mean - spread, mean + spread, color=FITTED, alpha=0.25, linewidth=1)
    axes.plot(mean, table["observed"], ".", color=OBSERVED, markersize=3)
    axes.set(xlabel="ensemble mean", ylabel="observed", title="Readings at the wells")
    return figure
