"""Aquifers beside exact solutions, and beside MODFLOW 6: ./run python bench/aquifer_references.py DATA

DATA holds Freyberg's model in modflow/ and its shapefiles in gis/. The other models are the tests'.
"""

import sys
import tempfile
from pathlib import Path

import flopy
import numpy as np
from harness import ROOT
from scipy.special import k0

sys.path.insert(0, str(ROOT / "tests"))
import modflow_models
import regional

WELL = (
    "pumping = [{ name = 'P', x = 0, y = 0, radius = 0.1, rate = 788 }]\nmodel = { kind = 'darcy', mesh.radius = 3000 }"
)
RADII = np.geomspace(0.1, 1500, 1000)
EXACT = {
    "Thiem": (("model.head.outer=0",), 500, 788 / (2 * np.pi * 500) * np.log(3000 / RADII)),
    "Dupuit": (
        ("model.head.outer=0", "model.bottom=-20"),
        10,
        20 - np.sqrt(400 - 788 / (10 * np.pi) * np.log(3000 / RADII)),
    ),
    "De Glee": (("model.leakage.resistance=300",), 500, 788 / (2 * np.pi * 500) * k0(RADII / np.sqrt(500 * 300))),
}


def tell(title, study, errors, theirs=None, ours=None):
    """`ours` turns parinv's budget into the terms of MODFLOW's, the recharge first."""
    budget, result = regional.budget_of(study)
    line = f"{title}: heads within {errors.max():.2g} (median {np.median(errors):.2g})"
    if theirs is not None:
        line += f", terms within {np.abs(np.subtract(ours(budget), theirs)).max() / theirs[0]:.2g} of the recharge"
    print(f"{line}; the budget closes to {result.summary['budget_error']:.1g}")


def total(budget, *starts):
    return [sum(net for name, net in budget.items() if name.startswith(start)) for start in starts]


with tempfile.TemporaryDirectory() as scratch:
    folder, data, answers = Path(scratch), Path(sys.argv[1]).resolve(), np.load(modflow_models.ANSWERS)
    points = RADII[:, None] * np.column_stack([np.cos(2.4 * np.arange(1000)), np.sin(2.4 * np.arange(1000))])
    for title, (settings, k, exact) in EXACT.items():
        study = regional.study_from(folder, WELL, f"truth.field={np.log(k)}", *settings)
        tell(title, study, np.abs(-regional.heads_at(study, points) / exact - 1))

    published = list(regional.FREYBERG_BUDGET.values())
    study = regional.study_from(folder, f"model = {{ kind = 'darcy', modflow = '{data}/modflow/mfsim.nam' }}")
    errors = regional.errors_beside(
        study, flopy.utils.HeadFile(data / "modflow/freyberg.hds").get_data().reshape(1, -1)
    )
    tell("Freyberg, imported", study, errors, published, lambda budget: total(budget, *regional.FREYBERG_BUDGET))
    study, centres, heads = regional.freyberg_from_shapefiles(data, folder)
    errors = np.abs(regional.heads_at(study, centres) - heads) / np.ptp(heads)
    tell(
        "Freyberg, from shapefiles",
        study,
        errors,
        published,
        lambda budget: total(budget, "rech", "Well", "riv", "south"),
    )

    for variant in modflow_models.VARIANTS:
        modflow_models.valley(folder, variant)
        study = regional.study_from(folder, "model = { kind = 'darcy', modflow = 'mfsim.nam' }")
        theirs = [answers[f"{variant} {name}"] for name in ("RCH", "RIV", "DRN", "WEL", "GHB", "CHD")]
        errors = regional.errors_beside(study, answers[variant])
        tell(
            f"Three layers, imported ({variant})",
            study,
            errors,
            theirs,
            lambda budget: total(budget, "rech", "brook", "drn", "wel", "ghb", "chd"),
        )
    study, centres, is_judged = regional.plain_valley(folder)
    errors = np.abs([regional.heads_at(study, centres, layer) for layer in range(3)] - answers["plain"])[is_judged]
    theirs = [answers[f"plain {name}"] for name in ("RCH", "RIV", "DRN")]
    tell(
        "Three layers, as a job",
        study,
        errors / np.ptp(answers["plain"]),
        theirs,
        lambda budget: total(budget, "rech", "brook", ("north", "south")),
    )
