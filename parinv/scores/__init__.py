"""Scoring rules with their exact gradients: `value, gradient = Energy(observed)(ensemble)`."""

from parinv.scores.base import Score
from parinv.scores.dawid_sebastiani import DawidSebastiani
from parinv.scores.energy import Energy
from parinv.scores.hybrid import Hybrid
from parinv.scores.least_squares import LeastSquares
from parinv.scores.variogram import Variogram, distance_weights

__all__ = ["DawidSebastiani", "Energy", "Hybrid", "LeastSquares", "Score", "Variogram", "distance_weights"]
