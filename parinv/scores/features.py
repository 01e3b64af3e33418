"""Differentiable maps of time series, applied alike to the ensemble and to the data.

Each takes a block of shape (row, time, channel), and returns another with its pullback. A gap in the data is NaN, and
so is every feature that would need it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parinv.base.chain import Array, Feature, Pullback

Mapped = tuple[Array, Pullback]


@dataclass(frozen=True)
class Composed:
    """One feature after another."""

    features: Sequence[Feature]

    def __call__(self, block: Array) -> Mapped:
        pullbacks = []
        for feature in self.features:
            block, pullback = feature(block)
            pullbacks.append(pullback)

        def pull_back(cotangent: Array) -> Array:
            for pullback in reversed(pullbacks):
                cotangent = pullback(cotangent)
            return cotangent

        return block, pull_back


@dataclass(frozen=True)
class Stacked:
    """Several features side by side, each of some of the channels. The longer ones lose their first samples."""

    branches: Sequence[tuple[Sequence[int], Feature]]

    def __call__(self, block: Array) -> Mapped:
        shape = block.shape
        by_channel = block.transpose(2, 0, 1)  # so that each channel is contiguous once taken
        mapped = [feature(by_channel[list(channels)].transpose(1, 2, 0)) for channels, feature in self.branches]
        length = min(values.shape[1] for values, _ in mapped)
        trimmed = [Window(values.shape[1] - length)(values) for values, _ in mapped]
        pullbacks = [(pullback, untrim) for (_, pullback), (_, untrim) in zip(mapped, trimmed, strict=True)]
        ends = np.cumsum([values.shape[2] for values, _ in mapped])

        def pull_back(cotangent: Array) -> Array:
            total = np.zeros(shape)
            shares = np.split(cotangent, ends[:-1], axis=2)
            for (channels, _), (pullback, untrim), share in zip(self.branches, pullbacks, shares, strict=True):
                for channel, slope in zip(channels, pullback(untrim(share)).transpose(2, 0, 1), strict=True):
                    total[..., channel] += slope
            return total

        return np.concatenate([values for values, _ in trimmed], axis=2), pull_back


@dataclass(frozen=True)
class Window:
    """The samples from `start` up to `stop`."""

    start: int
    stop: int | None = None

    def __call__(self, block: Array) -> Mapped:
        shape = block.shape

        def pull_back(cotangent: Array) -> Array:
            padded = np.zeros(shape)
            padded[:, self.start : self.stop] = cotangent
            return padded

        return block[:, self.start : self.stop], pull_back


class Magnitude:
    """Of a phasor whose real and imaginary parts are the two channels."""

    def __call__(self, block: Array) -> Mapped:
        magnitude = np.sqrt(_squared_length(block))
        return magnitude, lambda cotangent: block * _ratio(cotangent, magnitude)


class Phase:
    """The unwrapped angle, in radians, of a phasor whose real and imaginary parts are the two channels."""

    def __call__(self, block: Array) -> Mapped:
        def pull_back(cotangent: Array) -> Array:
            slope = block[..., ::-1] * _ratio(cotangent, _squared_length(block))
            slope[..., 0] *= -1
            return slope

        return Unwrapped()(np.arctan2(block[..., 1:], block[..., :1]))[0], pull_back


@dataclass(frozen=True)
class Unwrapped:
    """An angle with whole turns added, so that it starts within half a turn of zero and never jumps by more."""

    turn: float = 2 * np.pi

    def __call__(self, block: Array) -> Mapped:
        filled, gaps = block, np.isnan(block)
        if gaps.any():
            latest = np.maximum.accumulate(np.where(gaps, 0, np.arange(block.shape[1])[:, None]), axis=1)
            filled = np.nan_to_num(np.take_along_axis(block, latest, axis=1))
        turns = np.rint(np.diff(filled, axis=1, prepend=0.0) * (1 / self.turn))
        return block - self.turn * turns.cumsum(axis=1), lambda cotangent: cotangent


@dataclass(frozen=True)
class BlockMeans:
    """The means of consecutive blocks of `size` samples. Samples past the last whole block are left out."""

    size: int

    def __call__(self, block: Array) -> Mapped:
        rows, samples, channels = block.shape
        whole, pad = Window(0, samples - samples % self.size)(block)
        means = np.einsum("rbsc->rbc", whole.reshape(rows, -1, self.size, channels)) / self.size
        return means, lambda cotangent: pad(np.repeat(cotangent / self.size, self.size, axis=1))


@dataclass(frozen=True)
class Differences:
    """The rate of change between samples `interval` apart, `order` times: from a phase, frequency and then RoCoF."""

    order: int
    interval: float = 1.0

    def __call__(self, block: Array) -> Mapped:
        def pull_back(cotangent: Array) -> Array:
            padded = np.pad(cotangent, ((0, 0), (self.order, self.order), (0, 0)))
            return np.diff(padded, self.order, axis=1) / (-self.interval) ** self.order

        return np.diff(block, self.order, axis=1) / self.interval**self.order, pull_back


@dataclass(frozen=True)
class Standardised:
    mean: Array
    std: Array

    @classmethod
    def like(cls, observed: Array) -> "Standardised":
        """The map that gives each channel of `observed` a mean of 0 and a standard deviation of 1."""
        present = np.ma.masked_invalid(observed.reshape(-1, observed.shape[2]))
        mean, std = present.mean(axis=0).filled(0.0), present.std(axis=0).filled(0.0)
        return cls(mean, np.where(std > 1e-13 * np.abs(mean), std, np.where(mean, np.abs(mean), 1.0)))

    def __call__(self, block: Array) -> Mapped:
        return (block - self.mean) / self.std, lambda cotangent: cotangent / self.std


@dataclass(frozen=True)
class Pooled:
    """Windows of `length` samples, one starting every `hop`, as rows of their own: all share one distribution."""

    length: int
    hop: int

    def __call__(self, block: Array) -> Mapped:
        rows, samples, channels = block.shape
        starts = np.arange(0, samples - self.length + 1, self.hop)

        def pull_back(cotangent: Array) -> Array:
            windows = cotangent.reshape(rows, len(starts), self.length, channels)
            total = np.zeros((rows, samples, channels))
            for position in range(self.length):
                total[:, position :: self.hop][:, : len(starts)] += windows[:, :, position]
            return total

        return block[:, starts[:, None] + np.arange(self.length)].reshape(-1, self.length, channels), pull_back


def _squared_length(block: Array) -> Array:
    return block[..., :1] ** 2 + block[..., 1:] ** 2


def _ratio(numerator: Array, denominator: Array) -> Array:
    """A phasor of length 0 has no derivative; it is given none."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
