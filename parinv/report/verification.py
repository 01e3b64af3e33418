"""Whether the fitted ensemble looks like the data."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from parinv.report.field import is_papers_study
from parinv.report.style import FITTED, OBSERVED, new_figure
from parinv.stored import Stored

_FACTORS = ("ssim", "luminance", "contrast", "structure")


def figures(stored: Stored) -> Iterator[tuple[str, Figure]]:
    if "verification/ranks" in stored:
        yield "ranks", _ranks(stored)
    if shows_similarity(stored) and "verification/members" in stored and len(stored["verification/members/rmse"]) > 1:
        yield "members", _members(stored)


def shows_similarity(stored: Stored) -> bool:
    """SSIM and its factors are the first paper's measures, of its field and of its three buses' series."""
    has_guesses = stored.job.get("uncertainty", {}).get("guesses", True)
    return is_papers_study(stored) or not (has_guesses or "mesh/points" in stored)


def _ranks(stored: Stored) -> Figure:
    shares, (low, high) = stored["verification/ranks"], stored["verification/band"]
    found, width = stored.summary["verification"], 1 / len(shares)
    caption = (
        f"The ranks among the members of {found['against']}. A U means too narrow an ensemble, a dome too wide. "
        "The whiskers hold 95% of the histograms of one whose error bars hold."
    )
    figure, [[axes]] = new_figure(caption)
    centres = (np.arange(len(shares)) + 0.5) * width
    axes.bar(centres, shares, 0.94 * width, color=FITTED, alpha=0.55)
    axes.errorbar(centres, (low + high) / 2, (high - low) / 2, fmt="none", ecolor=OBSERVED, capsize=3, linewidth=0.9)
    axes.axhline(width, color=OBSERVED, linewidth=0.8, linestyle="--")
    axes.set(xlabel="rank, as a share of the ensemble", ylabel="share of the values", xlim=(0, 1))
    axes.set_title("Rank histogram")
    return figure


def _members(stored: Stored) -> Figure:
    figure, [[errors, likeness]] = new_figure("Each fresh member against the data.", columns=2, size=(3.6, 2.8))
    errors.hist(stored["verification/members/rmse"], 25, color=FITTED, alpha=0.55)
    errors.set(xlabel="RMSE", ylabel="members", title="Error")
    errors.locator_params("x", nbins=5)
    values = [stored[f"verification/members/{name}"] for name in _FACTORS]
    likeness.boxplot(values, medianprops={"color": FITTED}, flierprops={"markersize": 2})
    likeness.set(xticklabels=["SSIM", *_FACTORS[1:]], title="Structural similarity")
    return figure
