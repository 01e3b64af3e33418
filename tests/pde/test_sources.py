"""Sources and random forcings that are finer than the mesh."""

import firedrake as fd
import numpy as np
import pandas as pd
import pytest
from aquifers import TWIN, as_options, job_in
from aquifers import study_of as aquifer
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI
from support import ROOT, data_of, parinv, shared, simulator

from parinv.base.errors import InputError
from parinv.base.formulas import NUMPY_FUNCTIONS, Formula
from parinv.job.execute import study_of
from parinv.pde import geometry, intervals
from parinv.pde.domain import Domain
from parinv.pde.forcing import RandomField, excess_variance
from parinv.pde.gmsh import read_gmsh
from parinv.pde.interpolation import Lattice, interpolant
from parinv.pde.profiles import profile
from parinv.pde.projection import project
from parinv.pde.settings import FieldForcing

NARROW = ROOT / "tests" / "faults" / "narrow-source"


def unit_box(*cells):
    return Domain(lambda: geometry.box(cells), MPI.COMM_SELF)


def total_and_centre(domain, source, degree=2, on=None):
    source = profile(source, domain.axes, "source") if isinstance(source, str) else source
    function = project(domain, fd.FunctionSpace(domain.mesh, "CG", degree), source, on)
    total, moment = (
        fd.assemble(integrand * fd.dx if on is None else domain.along(on, integrand))
        for integrand in (function, function * fd.SpatialCoordinate(domain.mesh)[0])
    )
    return total, moment / total


@pytest.mark.parametrize(("job", "head"), [("job.toml", -0.682), ("on-node.toml", -0.608)])
def test_a_narrow_well_pumps_its_rate(job, head):
    assert simulator(study_of(NARROW / job)).made().readings[0] == pytest.approx(head, abs=0.001)


@pytest.mark.parametrize(
    ("formula", "total", "centre"),
    [
        ("1 + exp(-((x-0.31)^2 + (y-0.77)^2)/1e-10) / (pi*1e-10)", 2, 0.405),
        ("1 + 1e4 * (1 - sign(sqrt((x-0.31)^2 + (y-0.77)^2) - 0.01)) / (2*pi)", 2, 0.405),
        ("1000 * max(0, 1 - 1000*abs(x - 0.31))", 1, 0.31),
        ("1 / sqrt((x-0.5)^2 + (y-1.0000001)^2)", 2.40606, 0.5),
    ],
)
def test_a_formula_keeps_its_total_and_its_place(formula, total, centre):
    assert total_and_centre(unit_box(4, 4), formula) == pytest.approx((total, centre), rel=1e-3)


@pytest.mark.parametrize("degree", [1, 3])
def test_a_narrow_source_keeps_its_total_in_three_dimensions(degree):
    bump = "exp(-((x-0.31)^2 + (y-0.77)^2 + (z-0.4)^2)/1e-6) / (pi*1e-6)^1.5"
    assert total_and_centre(unit_box(2, 2, 2), bump, degree) == pytest.approx((1, 0.31), rel=1e-3)


def test_a_narrow_inflow_keeps_its_total():
    creek = "exp(-(x-0.31)^2/1e-6) / sqrt(pi*1e-6)"
    for domain in (unit_box(4, 4), unit_box(2, 2, 2)):
        assert total_and_centre(domain, creek, on=domain.boundary("top")) == pytest.approx((1, 0.31), rel=1e-3)


def test_a_line_source_inside_the_mesh_is_counted_once():
    domain = Domain(lambda: read_gmsh(shared("data/meshes/internal.msh")), MPI.COMM_SELF)
    x, y = fd.SpatialCoordinate(domain.mesh)
    total, _ = total_and_centre(domain, "1 + x*y", on=domain.boundary("internal"))
    assert total == pytest.approx(fd.assemble(domain.along("internal", 1 + x * y)))


def test_one_cell_of_a_fine_raster_keeps_its_total():
    centres, values = (np.arange(500) + 0.5) / 500, np.ones((500, 500))
    values[124, 333] += 500**2  # beside the edge of an element
    found = total_and_centre(unit_box(4, 4), Lattice([centres, centres], values, "map"))
    assert found == pytest.approx((2, (0.5 + centres[124]) / 2), rel=1e-3)


def test_a_peak_among_scattered_samples_keeps_its_total():
    ring = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]]) * 1e-3 + [0.31, 0.77]
    samples = np.vstack([ring, [[0, 0], [0, 1], [1, 0], [1, 1]]])
    found = total_and_centre(unit_box(4, 4), interpolant(samples, 1.5e6 * np.eye(9)[0], "map"))
    assert found == pytest.approx((1, 0.31), rel=1e-3)


def test_a_source_without_an_integral_is_refused():
    with pytest.raises(InputError, match=r"source: it is too narrow, rough or large near \(0\.3"):
        total_and_centre(unit_box(4, 4), "1 / ((x-0.31)^2 + (y-0.77)^2)")


def test_a_line_too_thin_to_integrate_is_refused():
    with pytest.raises(InputError, match="too narrow"):
        total_and_centre(unit_box(4, 4), "1e5 * max(0, 1 - 1e5*abs(x - 0.31))")


def test_a_divided_mesh_integrates_alike(tmp_path):
    (tmp_path / "stage.csv").write_text("x,y,stage\n0,1,1\n0.4,1,1.3\n1,1,1.1\n")
    mean, inflow = "1e4*exp(-((x-0.5)^2 + (y-0.4)^2)/1e-4)", "50*exp(-(x-0.5)^2/1e-4)"
    options = as_options(*TWIN, f"forcing.mean={mean}", f"model.inflow={{ bottom = '{inflow}' }}")
    options += as_options("model.head={ top = 'stage.csv' }")
    done = parinv("simulate", job_in(tmp_path), *options, "--groups", 1, "--out", tmp_path / "out", ranks=2)
    assert done.returncode == 0, done.stderr
    divided = pd.read_csv(tmp_path / "out" / "observations.csv")["head"].tolist()
    assert divided == pytest.approx(data_of(aquifer(tmp_path, *options[1::2])).readings[0], rel=1e-9)


@pytest.mark.parametrize(
    "formula",
    [f"{name}(x, y)" if name in ("min", "max", "atan2") else f"{name}(x)" for name in NUMPY_FUNCTIONS]
    + ["x*y - x", "-x/y", "x^2", "x^3", "x^-2", "x^0.5", "2^x", "x^y"],
)
@settings(max_examples=3, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_intervals_hold_every_value_of_a_formula(formula, seed):
    lower, upper = np.sort(np.random.default_rng(seed).normal(0, 2, (2, 2, 50)), axis=0)
    box = {name: intervals.Interval(low, high) for name, low, high in zip("xy", lower, upper, strict=True)}
    bounds = Formula(formula, "xy").evaluate(box, intervals.FUNCTIONS, intervals.Interval.at)
    x, y = (lower + (upper - lower) * np.random.default_rng(seed).random((100, 2, 50))).swapaxes(0, 1)
    values = Formula(formula, "xy").evaluate({"x": x, "y": y})
    outside = (values < bounds.low - 1e-9) | (values > bounds.high + 1e-9)
    assert not outside.any()
    assert (np.isfinite(bounds.low) & np.isfinite(bounds.high)).any()


@pytest.mark.parametrize("kernel", ["squared-exponential", "exponential", "matern"])
def test_a_length_that_the_mesh_cannot_resolve_is_refused(tmp_path, kernel):
    with pytest.raises(InputError, match=r"forcing\.length: \(0\.5, 0\.04\) is too short for the mesh"):
        aquifer(tmp_path, "forcing.length=[0.5, 0.04]", f"forcing.kernel={kernel}")


@pytest.mark.parametrize("length", [0.06, 0.05, 0.04])
def test_the_excess_variance_is_what_a_coarse_mesh_adds(length):
    coarse, fine = unit_box(10, 10), unit_box(30, 30)

    def variance(domain):
        window = np.sin(np.pi * domain.points).prod(axis=1)
        return np.sum(
            RandomField(domain, FieldForcing(std=1.0, length=length), {}).project((domain.volumes * window)[None]) ** 2
        )

    estimate = excess_variance(coarse, np.full(2, length), "squared-exponential", 1.5)
    assert estimate == pytest.approx(variance(coarse) / variance(fine) - 1, rel=0.15)
