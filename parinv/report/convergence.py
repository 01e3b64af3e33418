"""The course of the optimiser."""

from collections.abc import Iterator

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from parinv.report.style import FITTED, new_figure
from parinv.stored import Stored


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "history/objective" not in stored:
        return
    figure, [[objective, gradient]] = new_figure("The objective and its gradient at each iteration.", columns=2)
    objective.plot(stored["history/objective"], ".-", color=FITTED)
    objective.set(xlabel="iteration", title="Objective")
    gradient.semilogy(stored["history/gradient_norm"].clip(1e-300), ".-", color=FITTED)
    gradient.set(xlabel="iteration", title="Norm of the gradient")
    gradient.yaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
    for axes in (objective, gradient):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    yield "convergence", figure
