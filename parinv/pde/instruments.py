"""What a term's wells read of an equation's solutions."""

from collections.abc import Sequence

import numpy as np

from parinv.base.chain import Array
from parinv.data.wells import Wells
from parinv.pde.forms import Forms
from parinv.pde.sensors import Sensors


class Instruments:
    """Each reads the state at a point, or a gauged outflow, and adds that up over the cases with its own weights."""

    def __init__(self, forms: Forms, wells: Wells) -> None:
        equation, channels = forms.equation, wells.channels
        self._is_flux = np.array([each.quantity == "flux" for each in channels])
        self._gauges = np.array(
            [[name == each for each in equation.gauged] for name in np.compress(self._is_flux, wells.names)], float
        ).reshape(self._is_flux.sum(), len(equation.gauged))
        self._weights = np.transpose([each.weights for each in channels])
        layers = np.array([each.layer for each in channels])[~self._is_flux] if wells.has_layers else None
        self._sensors = Sensors(forms.domain, forms.space, wells.points[~self._is_flux], equation.observed, layers)
        self._size = forms.size

    def __len__(self) -> int:
        return len(self._is_flux)

    def read(self, blocks: Sequence[Array] | Array) -> Array:
        """From a block for each case, or one that serves them all."""
        weights = self._weights if len(blocks) > 1 else self._weights.sum(axis=0, keepdims=True)
        total = np.zeros((len(blocks[0]), len(self)))
        for block, own in zip(blocks, weights, strict=True):
            total[:, ~self._is_flux] += own[~self._is_flux] * self._sensors.read(block)
            total[:, self._is_flux] += own[self._is_flux] * (block[:, self._size :] @ self._gauges.T)
        return total

    def spread(self, weights: Array) -> list[Array]:
        """The transpose of `read`: a block of loads for each case."""
        blocks = []
        for own in (weights * each for each in self._weights):
            block = self._sensors.spread(own[:, ~self._is_flux])
            blocks.append(np.hstack([block, own[:, self._is_flux] @ self._gauges]) if self._gauges.shape[1] else block)
        return blocks

    def unit_loads(self, sensors: range) -> list[Array]:
        return self.spread(np.eye(len(sensors), len(self), sensors.start))
