"""The link that adds sensor noise to the ensemble."""

from parinv.base.chain import Array
from parinv.base.randomness import Stream

_KEPT_BYTES = 2**28


class SensorNoise:
    """Independent Gaussian noise, keyed by scenario. `std` broadcasts against one scenario's outputs."""

    def __init__(self, std: float | Array, stream: Stream) -> None:
        self.std, self.stream = std, stream
        self._kept: dict[range, Array] = {}
        self._kept_bytes = 0

    def __call__(self, scenarios: range, block: Array) -> Array:
        """The block with its noise. The pullback is the identity."""
        draws = self._kept.get(scenarios)
        if draws is None:
            draws = self.std * self.stream.normal(scenarios, *block.shape[1:])
            if self._kept_bytes + draws.nbytes <= _KEPT_BYTES:
                self._kept[scenarios] = draws
                self._kept_bytes += draws.nbytes
        return block + draws
