"""Records of wells in time."""

from parinv.data.loggers.loggers import Loggers
from parinv.data.loggers.reading import read_loggers
from parinv.data.loggers.screening import spikes

__all__ = ["Loggers", "read_loggers", "spikes"]
