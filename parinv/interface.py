"""What `import parinv` shows."""

from parinv.data.well_settings import Surveys
from parinv.groundwater.darcy import Darcy
from parinv.inference.settings import Optimiser, Uncertainty
from parinv.inference.unknowns import Scalar
from parinv.pde.model import Pde
from parinv.pde.settings import BoxMesh, Field, FieldForcing, Solver
from parinv.problem.commands import check, fit, simulate
from parinv.problem.definition import Problem, Term
from parinv.problem.estimate import Estimate
from parinv.scores.rule import Rule
from parinv.scores.series import Features, Series
from parinv.uncertainty.posterior import Posterior

__all__ = [
    "BoxMesh",
    "Darcy",
    "Estimate",
    "Features",
    "Field",
    "FieldForcing",
    "Optimiser",
    "Pde",
    "Posterior",
    "Problem",
    "Rule",
    "Scalar",
    "Series",
    "Solver",
    "Surveys",
    "Term",
    "Uncertainty",
    "check",
    "fit",
    "simulate",
]
