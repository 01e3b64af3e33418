"""A fitted aquifer for other programs: GeoTIFFs, and arrays on a MODFLOW model's grid."""

import io
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.parallel import stacked
from parinv.data.rasters import geotiff
from parinv.inference.unknowns import Values
from parinv.pde.domain import Domain
from parinv.pde.settings import BoxMesh
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.groundwater.site import AquiferSite
    from parinv.groundwater.site_in_time import TransientSite
    from parinv.pde.placement import MeshSimulator

_MOST_PIXELS = 4000
"""Along a side."""


def add_arrays(
    result: Result,
    site: "AquiferSite | TransientSite",
    simulator: "MeshSimulator",
    values: Values,
    posterior: Posterior | None,
) -> None:
    """K of each layer as OPEN/CLOSE reads it, and the guesses that go with each array."""
    model, domain = site.darcy.simulation, simulator.domain
    assert model
    count = simulator.problem.uncertainty.samples if posterior else 0
    draws = [values, *(posterior.local_sample(number) for number in range(count) if posterior)]
    order = np.argsort(model.network.vertices_at(_whole(domain, domain.points)))[: len(model.network.cells)]
    k = np.tile(model.k, (len(draws), 1, 1))
    for own, draw in zip(k, draws, strict=True):
        own[:, model.network.cells] = [
            np.exp(_whole(domain, draw[name] + 0 * domain.volumes))[order] for name in site.fields
        ]
    k = np.where(model.active, k, model.k).reshape(*k.shape[:2], *model.shape)
    result.arrays |= {"modflow/k": k[0], "modflow/k_samples": k[1:]}
    titles = ["estimate", *(f"sample_{number + 1}" for number in range(count))]
    arrays = {"k": k, "k22": k * model.anisotropy.reshape(k.shape[1:])} if model.has_own_k22 else {"k": k}
    for (name, each), (number, title), layer in product(arrays.items(), enumerate(titles), range(len(site.fields))):
        np.savetxt(text := io.StringIO(), each[number, layer], "%.8g")
        result.texts[f"{name}_{title}_layer_{layer + 1}.txt"] = text.getvalue()
    if scalars := [
        name for name in dict.fromkeys([*simulator.forms.names, *simulator.factors]) if name in simulator.scalars
    ]:
        result.tables["k_guesses"] = pd.DataFrame(
            {"array": titles, **{e: [draw[e][0] for draw in draws] for e in scalars}}
        )


def add_rasters(result: Result, site: "AquiferSite | TransientSite", simulator: "MeshSimulator") -> None:
    """From the result's maps. A box gets none unless it is said to lie in a coordinate system."""
    pde, domain, model = simulator.pde, simulator.domain, site.darcy.simulation
    if isinstance(pde.mesh, BoxMesh) and not (pde.crs or model):
        return
    maps: dict[str, tuple[int, Array]] = {}
    for layer, name in enumerate(site.fields):
        prefix, suffix = (f"{name}_", f"_{layer + 1}") if layer else ("", "")
        own = {"ln_k_std": result.divided.get(f"field/{prefix}std"), "head": result.divided["aquifer/heads"][:, layer]}
        own["k"] = np.exp(result.divided[key]) if (key := f"field/{prefix}estimate") in result.divided else None
        maps |= {f"{key}{suffix}.tif": (layer, _whole(domain, each)) for key, each in own.items() if each is not None}
    points, cells = _whole(domain, domain.points), _whole(domain, domain.cells)
    spacing = domain.typical_edge / 2
    if model:  # the cells of a regular grid are the pixels
        sides = np.sqrt(model.network.areas)
        is_regular = np.ptp(sides) < 1e-6 * sides.min() and not model.outlines.turn
        spacing = float(sides.min() if is_regular else np.quantile(sides, 0.05) / 6)
    if simulator.run.layout.world.rank > 0:
        return
    from matplotlib.tri import LinearTriInterpolator, Triangulation

    spacing, corner = max(spacing, domain.size.max() / _MOST_PIXELS), np.array([domain.lower[0], domain.upper[1]])
    columns, rows = (spacing * (np.arange(np.ceil(size / spacing - 1e-6)) + 0.5) for size in domain.size)
    triangles, pixels = (
        Triangulation(points[:, 0] - corner[0], points[:, 1] - corner[1], cells),
        np.meshgrid(columns, -rows),
    )
    for name, (layer, values) in maps.items():
        raster = LinearTriInterpolator(triangles, values)(*pixels).filled(np.nan)
        if model:
            centres = model.network.cells_at(np.stack(pixels, axis=-1) + corner)
            raster[~model.active[layer, centres]] = np.nan
        result.files[name] = geotiff(raster, corner, spacing, None if pde.crs == "local" else pde.crs)


def _whole(domain: Domain, rows: Any) -> Any:
    return stacked(domain.comm, rows)
