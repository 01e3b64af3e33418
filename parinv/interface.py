"""What `import parinv` shows."""

from parinv.inference.settings import Optimiser, Uncertainty
from parinv.inference.unknowns import Scalar
from parinv.problem.commands import check, fit, simulate
from parinv.problem.definition import Problem, Term
from parinv.problem.estimate import Estimate
from parinv.scores.rule import Rule
from parinv.scores.series import Features, Series
from parinv.uncertainty.posterior import Posterior

__all__ = [
    "Estimate",
    "Features",
    "Optimiser",
    "Posterior",
    "Problem",
    "Rule",
    "Scalar",
    "Series",
    "Term",
    "Uncertainty",
    "check",
    "fit",
    "simulate",
]
