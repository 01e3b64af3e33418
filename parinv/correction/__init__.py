"""Corrections: a term with unknown weights in the rates of a model that is somewhat wrong, and has hidden states."""

from parinv.correction.settings import Correction, Evanescence, TrueSystem
from parinv.correction.simulator import Corrected
from parinv.correction.validation import FreeRun

__all__ = ["Corrected", "Correction", "Evanescence", "FreeRun", "TrueSystem"]
