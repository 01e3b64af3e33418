"""How the power flow follows from factors on the case's lines, loads, dispatch and voltage set points."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.grid.case import SWING_BUS, Branch, Load, Phasors, RawCase
from parinv.grid.power_flow import PowerFlow, plants_of, regulated, regulation, solve_power_flow, supply_slopes


class Factors(NamedTuple):
    """Arrays of them, or of their places in a vector."""

    impedance: NDArray[Any]
    """Of each branch."""
    active: NDArray[Any]
    """Of the load at each bus."""
    reactive: NDArray[Any]
    dispatch: NDArray[Any]
    """Of each generator."""
    voltage: NDArray[Any]
    """Of the set point of the plant at each bus."""


class OperatingPoint:
    """Plants that the given flow holds at a reactive limit stay there."""

    def __init__(self, case: RawCase, flow: PowerFlow) -> None:
        buses = {n: replace(bus, voltage=flow.voltages[case.position[n]]) for n, bus in case.buses.items()}
        generators = [
            replace(each, reactive_limits=(flow.generation[each].imag,) * 2) if each.bus in flow.fixed else each
            for each in case.generators
        ]
        self._case = replace(case, buses=buses, generators=generators)
        self.sizes = [len(case.branches), len(buses), len(buses), len(generators), len(buses)]
        """Of the `Factors`."""

    def split(self, vector: NDArray[Any]) -> Factors:
        return Factors(*np.split(vector, np.cumsum(self.sizes)[:-1]))

    def changed(self, factors: Factors) -> RawCase:
        case, position = self._case, self._case.position

        def scaled(power: complex, bus: int) -> complex:
            return complex(power.real * factors.active[position[bus]], power.imag * factors.reactive[position[bus]])

        def stretched(branch: Branch, factor: float) -> Branch:
            (near, across, back, far), shunts = branch.series, branch.shunts
            admittance = near / factor + shunts[0], across / factor, back / factor, far / factor + shunts[1]
            return Branch(branch.buses, branch.circuit, admittance, shunts)

        return replace(
            case,
            branches=[*map(stretched, case.branches, factors.impedance.tolist())],
            loads=[
                Load(e.bus, *(scaled(part, e.bus) for part in (e.power, e.current, e.admittance))) for e in case.loads
            ],
            generators=[
                replace(
                    each,
                    power=complex(each.power.real * factor, each.power.imag),
                    voltage=each.voltage * factors.voltage[position[each.bus]],
                )
                for each, factor in zip(case.generators, factors.dispatch, strict=True)
            ],
        )

    def at(self, factors: Array) -> "FlowAt":
        case = self.changed(self.split(factors))
        try:
            return FlowAt(case, solve_power_flow(case, reactive_limits=False), factors)
        except (InputError, RuntimeError):
            raise SolveError("the power flow has no solution there") from None


class FlowAt:
    """Its `outputs` are the buses' voltages and demands and the generators' powers: the real parts, then the others."""

    def __init__(self, case: RawCase, flow: PowerFlow, factors: Array) -> None:
        voltages, count, diagonal = flow.voltages, len(case.buses), sparse.diags_array
        outputs = np.concatenate([voltages, flow.demand, [flow.generation[each] for each in case.generators]])
        self.outputs, self._factors = np.append(outputs.real, outputs.imag), factors
        current, admittance = (
            case.by_bus((e.bus, getattr(e, k)) for e in case.loads) for k in ("current", "admittance")
        )
        magnitudes, plants = np.abs(voltages), plants_of(case)
        demand_slopes = current + 2 * magnitudes * admittance
        by_angle, by_magnitude = supply_slopes(case.admittance(), voltages, demand_slopes)
        held, shares = regulation(case, plants, flow.fixed)
        turning = np.flatnonzero([bus.kind != SWING_BUS for bus in case.buses.values()])
        floating = np.setdiff1d(np.arange(count), list(held))
        slopes = sparse.hstack([by_angle[:, turning], by_magnitude[:, floating], -1j * shares], format="csr")
        self._lu = splu(sparse.vstack([slopes.real[turning], slopes.imag], format="csc"))

        # Each matrix below gives changes for relative changes of the factors, followed by those of Newton's unknowns.
        starts = np.cumsum([0, len(case.branches), count, count, len(case.generators), count, len(turning)])
        width, buses, generators = len(factors) + self._lu.shape[0], np.arange(count), np.arange(len(case.generators))

        def matrix(height: int, *parts: tuple[ArrayLike, ArrayLike, ArrayLike]) -> sparse.csr_array:
            values, rows, columns = (np.concatenate(each) for each in zip(*parts, strict=True))
            return sparse.csr_array((values, (rows.astype(int), columns.astype(int))), (height, width))

        leaders = [case.position[group[0].bus] for group in regulated(case, plants, flow.fixed).values()]
        angles = matrix(count, (np.ones(len(turning)), turning, starts[5] + np.arange(len(turning))))
        sizes = matrix(
            count,
            (np.ones(len(floating)), floating, starts[6] + np.arange(len(floating))),
            (list(held.values()), list(held), starts[4] + leaders),
        )
        loads = matrix(
            count, (flow.demand.real, buses, starts[1] + buses), (1j * flow.demand.imag, buses, starts[2] + buses)
        )
        lines = matrix(count, *_flows_in_series(case, voltages))
        supply = by_angle @ angles + by_magnitude @ sizes + loads - lines
        scheduled = matrix(
            len(generators), ([e.power.real for e in case.generators], generators, starts[3] + generators)
        )
        places, ratings = [case.position[e.bus] for e in case.generators], np.array([e.mva for e in case.generators])
        at_buses = sparse.csr_array((np.ones(len(generators)), (places, generators)), (count, len(generators)))
        surplus = supply - at_buses @ scheduled
        self._mismatch = sparse.vstack([surplus.real[turning], surplus.imag], format="csr")[:, : len(factors)]
        changes = sparse.vstack(
            [
                diagonal(1j * voltages) @ angles + diagonal(voltages / magnitudes) @ sizes,
                loads + diagonal(demand_slopes) @ sizes,
                scheduled + diagonal(ratings / (at_buses @ ratings)[places]) @ surplus[places],
            ]
        )
        self._changes = sparse.vstack([changes.real, changes.imag], format="csr")

    def push_forward(self, step: Array) -> Array:
        relative = step / self._factors
        return self._changes @ np.append(relative, -self._lu.solve(self._mismatch @ relative))

    def pull_back(self, gradients: Array) -> Array:
        """From rows of gradients in the outputs."""
        direct, following = np.split(self._changes.T @ gradients.T, [len(self._factors)])
        return (direct - self._mismatch.T @ self._lu.solve(following, "T")).T / self._factors


def _flows_in_series(case: RawCase, voltages: Phasors) -> Sequence[tuple[ArrayLike, ArrayLike, ArrayLike]]:
    """Into each end of each branch, but for its shunts; with the end's bus and the branch's number."""
    ends = np.array([[case.position[bus] for bus in each.buses] for each in case.branches])
    series = np.reshape([each.series for each in case.branches], (-1, 2, 2))
    powers = voltages[ends] * np.einsum("bij,bj->bi", series, voltages[ends]).conj()
    return [(powers[:, side], ends[:, side], np.arange(len(ends))) for side in (0, 1)]
