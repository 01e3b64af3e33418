"""What `import parinv` shows."""

from parinv.correction import Corrected, Correction, Evanescence, FreeRun, TrueSystem
from parinv.data.records import Records, read_records
from parinv.data.well_settings import Flux, Surveys
from parinv.grid.builder import Grid
from parinv.grid.plant.builder import Plant
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.settings import Drain, Layer, Leakage, Pumping, River, Scenario
from parinv.inference.guesses import Guess, Known
from parinv.inference.settings import Optimiser, RecordErrors, Uncertainty
from parinv.inference.unknowns import Scalar
from parinv.pde.model import Pde
from parinv.pde.settings import BoxMesh, Field, FieldForcing, OutlineMesh, Solver, Zone
from parinv.problem.commands import check, fit, simulate
from parinv.problem.definition import Problem, Term
from parinv.problem.estimate import Estimate
from parinv.scores.rule import Rule
from parinv.scores.series import Features, Series
from parinv.series.equations import Equations
from parinv.series.settings import Forcing, Input, Recording
from parinv.uncertainty.posterior import Posterior

__all__ = [
    "BoxMesh",
    "Corrected",
    "Correction",
    "Darcy",
    "Drain",
    "Equations",
    "Estimate",
    "Evanescence",
    "Features",
    "Field",
    "FieldForcing",
    "Flux",
    "Forcing",
    "FreeRun",
    "Grid",
    "Guess",
    "Input",
    "Known",
    "Layer",
    "Leakage",
    "Optimiser",
    "OutlineMesh",
    "Pde",
    "Plant",
    "Posterior",
    "Problem",
    "Pumping",
    "RecordErrors",
    "Recording",
    "Records",
    "River",
    "Rule",
    "Scalar",
    "Scenario",
    "Series",
    "Solver",
    "Surveys",
    "Term",
    "TrueSystem",
    "Uncertainty",
    "Zone",
    "check",
    "fit",
    "read_records",
    "simulate",
]
