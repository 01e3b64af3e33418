"""An aquifer as a client wants to see it: a map, how well the readings are fitted, and the water budget."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from parinv.report.field import PlanView, is_for_a_client, label_of, on_logarithmic_scale, ticks_in_plain
from parinv.report.findings import rounded
from parinv.report.style import BEFORE, EARTH, FITTED, OBSERVED, TRUE, new_figure
from parinv.stored import Stored

_STYLES = {
    "river": ("#00b4ff", "s"),
    "drain": ("#7fe6d0", "s"),
    "fixed head": ("#d81b60", "s"),
    "head-dependent": ("#8e5bd8", "s"),
    "inflow": ("#ff9f1c", "s"),
    "pumping": ("#e02020", "v"),
}
_MOST_NAMED, _MOST_TERMS, _MOST_DOTS = 40, 25, 5000
_HALO = [withStroke(linewidth=2, foreground="white")]


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if not is_for_a_client(stored):
        return
    if "aquifer/heads" in stored:
        for layer, name in enumerate(stored["aquifer/fields"]):
            field = f"field/{name}_" if layer else "field/"
            yield (
                f"map_{layer + 1}" if layer else "map",
                _map(stored, layer, field + ("estimate" if stored.command == "invert" else "truth")),
            )
    if "tables/predictions" in stored and "records/is_drawdown" not in stored:
        table = stored.table("predictions").dropna(subset="observed")
        table["quantity"] = table.get("quantity", "head")
        is_fitted = table["x"].isin(stored["wells/points"][:, 0]) & table["y"].isin(stored["wells/points"][:, 1])
        yield "wells", _fit(stored, table[is_fitted & (table["quantity"] != "flux")])
    if "tables/budget" in stored:
        yield "budget", _budget(stored)


def _map(stored: Stored, layer: int, field: str) -> Figure:
    points, heads, count = stored["mesh/points"], stored["aquifer/heads"][:, layer], len(stored["aquifer/fields"])
    caption = f"The {stored['aquifer/quantity'][layer]}, with contours of the head under the mean recharge."
    width, height = 6.5 * np.ptp(points, axis=0) / np.ptp(points, axis=0).max()
    figure, [[axes]] = new_figure(caption, size=(max(width, 3) + 1.8, max(height, 1.6) + 0.9))
    cells = stored["mesh/cells"]
    plan = PlanView(points, cells[stored["aquifer/has_ground"][cells, layer].sum(axis=1) > 1])
    if field in stored:
        colours = plan.draw(axes, np.exp(stored[field]), cmap=EARTH, norm=on_logarithmic_scale([stored[field]]))
        ticks_in_plain(figure.colorbar(colours, ax=axes, shrink=0.7, label=label_of(stored, layer)))
    else:
        plan.draw(axes, 0 * heads, cmap=EARTH, vmin=0, vmax=1)
    if np.ptp(heads) > 1e-9 * np.abs(heads).max():
        lines = axes.tricontour(
            plan.triangles, heads, _levels(plan, heads), colors="#16324f", linewidths=0.7, linestyles="solid"
        )
        axes.clabel(lines, fontsize=7, fmt=lambda level: f"{level:g} {stored['aquifer/head_unit'].item()}")
    _draw_marks(axes, stored, layer)
    is_here = stored["wells/layers"] == layer
    wells, names = stored["wells/points"][is_here], stored["wells/names"][is_here]
    axes.scatter(
        *wells.T,
        s=np.clip(1500 / max(len(wells), 1), 2, 16),
        c="white",
        edgecolors=OBSERVED,
        linewidths=0.7,
        zorder=4,
        label="observed",
    )
    if len(wells) <= _MOST_NAMED:
        for name, point in zip(names, wells, strict=True):
            _name(axes, name, point)
    axes.set_title(f"Layer {layer + 1}" if count > 1 else "")
    figure.legend(loc="outside lower center", ncols=6 if width > 4 else 3)
    return figure


def _levels(plan: PlanView, heads: Any) -> Any:
    """Over the heads of most of the area, since a well's cone would take them all."""
    corners = np.column_stack([plan.triangles.x, plan.triangles.y])[plan.triangles.triangles]
    areas, middles = (
        np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])),
        heads[plan.triangles.triangles].mean(axis=1),
    )
    low, high = np.quantile(middles, [0.002, 1], weights=areas, method="inverted_cdf")
    return MaxNLocator(12, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)


def _draw_marks(axes: Any, stored: Stored, layer: int | None = None) -> None:
    """Those of one layer, with their names; or all, without."""
    own = slice(None) if layer is None else stored["aquifer/marks/layer"] == layer
    segments, kinds, names = (stored[f"aquifer/marks/{key}"][own] for key in ("segments", "kind", "name"))
    is_point, limits = ~np.ptp(segments, axis=1).any(axis=1), axes.axis()
    for kind, (colour, marker) in _STYLES.items():
        lines, points = segments[(kinds == kind) & ~is_point], segments[(kinds == kind) & is_point, 0]
        if len(lines):
            axes.add_collection(
                LineCollection(list(lines), colors=colour, linewidths=2.5, capstyle="round", label=kind)
            )
        if len(points):
            size = 45 if kind == "pumping" and len(points) < _MOST_NAMED else 10
            axes.scatter(
                *points.T, s=size, c=colour, marker=marker, linewidths=0, zorder=3, label=None if len(lines) else kind
            )
    axes.axis(limits)
    for name in list(dict.fromkeys(filter(None, names)))[: 0 if layer is None else _MOST_NAMED]:
        middles = segments[names == name].mean(axis=1)
        _name(axes, name, middles[np.linalg.norm(middles - middles.mean(axis=0), axis=1).argmin()], fontweight="bold")


def _name(axes: Any, name: str, point: Any, **style: Any) -> None:
    axes.annotate(
        name[:30], point, (3, 3), textcoords="offset points", fontsize=7, path_effects=_HALO, zorder=5, **style
    )


def _fit(stored: Stored, table: pd.DataFrame) -> Figure:
    has_map, unit = "aquifer/heads" in stored, _in_brackets(stored["aquifer/head_unit"].item())
    caption = "Each fitted reading against the model's value, under the recharge that its survey implies."
    caption += (
        " The map has each well's mean residual: red where the water stands higher than fitted." if has_map else ""
    )
    figure, [panels] = new_figure(caption, 1, table["quantity"].nunique() + has_map, (4.2, 3.8))
    for axes, (quantity, own) in zip(panels, table.groupby("quantity", sort=False), strict=False):
        axes.axline((own["observed"].mean(),) * 2, slope=1, color=BEFORE, linewidth=0.8)
        axes.plot(own["predicted"].head(_MOST_DOTS), own["observed"].head(_MOST_DOTS), ".", color=FITTED, markersize=5)
        rmse = np.sqrt(np.mean((own["observed"] - own["predicted"]) ** 2))
        axes.set(xlabel=f"fitted {quantity}{unit}", ylabel=f"observed {quantity}{unit}")
        axes.set_title(f"RMS residual{unit}: {rmse:.2g}")
    if has_map:
        figure.colorbar(_draw_residuals(panels[-1], stored, table), shrink=0.8, label=f"observed − fitted level{unit}")
    return figure


def _draw_residuals(axes: Any, stored: Stored, table: pd.DataFrame) -> Any:
    """Of several layers at one place, the largest is on top."""
    points = stored["mesh/points"]
    PlanView(points, stored["mesh/cells"]).draw(axes, np.full(len(points), 0.1), cmap="Greys", vmin=0, vmax=1)
    _draw_marks(axes, stored)
    axes.set_title("Residuals")
    rises = (table["observed"] - table["predicted"]) * np.where(table["quantity"] == "drawdown", -1, 1)
    wells = (
        table.assign(rise=rises).groupby(["x", "y", "name"], as_index=False)["rise"].mean().sort_values("rise", key=abs)
    )
    style = {"cmap": "RdBu_r", "norm": CenteredNorm(), "edgecolors": OBSERVED, "linewidths": 0.4, "zorder": 4}
    return axes.scatter(wells["x"], wells["y"], np.clip(4000 / len(wells), 6, 50), wells["rise"], **style)


def _budget(stored: Stored) -> Figure:
    table = stored.table("budget")
    table = table.loc[(table["in"] + table["out"]).nlargest(_MOST_TERMS).index]
    figure, [[axes]] = new_figure("The water budget under the mean recharge.", size=(6, 1 + 0.28 * len(table)))
    for way, sign, colour in (("in", 1, FITTED), ("out", -1, TRUE)):
        bars = axes.barh(range(len(table)), sign * table[way], color=colour)
        axes.bar_label(bars, [rounded(each) if each else "" for each in table[way]], padding=3)
    axes.axvline(0, color=OBSERVED, linewidth=0.8)
    axes.set_yticks(range(len(table)), table["term"].str[:40])
    axes.use_sticky_edges = False
    axes.set(xlabel=f"out of the aquifer, and into it{_in_brackets(stored['aquifer/flux_unit'].item())}", xmargin=0.15)
    axes.invert_yaxis()
    return figure


def _in_brackets(unit: str) -> str:
    return f" ({unit})" if unit else ""
