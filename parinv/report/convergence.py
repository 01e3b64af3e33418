"""The course of the optimiser."""

from collections.abc import Iterator

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from parinv.report.style import FITTED, new_figure
from parinv.stored import Stored

_MOST_TRACES = 6


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "history/objective" not in stored:
        return
    traced = "history/parameters" in stored
    figure, [[objective, gradient, *more]] = new_figure("The course of the fit.", columns=2 + traced, size=(3.2, 2.6))
    for axes in more:
        names = list(stored.summary["parameters"])[:_MOST_TRACES]
        axes.plot(stored["history/parameters"][:, : len(names)], ".-")
        axes.legend(axes.lines, names)
        axes.set(xlabel="evaluation", title="Parameters")
    objective.plot(stored["history/objective"], ".-", color=FITTED)
    values = stored["history/objective"]
    if 0 < 100 * values.min() < values.max():
        objective.set_yscale("log")
        objective.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    objective.set(xlabel="iteration", title="Objective")
    gradient.semilogy(stored["history/gradient_norm"].clip(1e-300), ".-", color=FITTED)
    gradient.set(xlabel="iteration", title="Norm of the gradient")
    gradient.yaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
    for axes in (objective, gradient, *more):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    yield "convergence", figure
