"""Unconfined flow, −∇·(eᵐ h ∇h) = ξ: python examples/unconfined.py invert examples/unconfined.toml"""

from firedrake import FunctionSpace, dx, exp, grad, inner

from parinv.cli import main
from parinv.pde import Equation


def physics(domain):
    def residual(h, m, xi, v):
        return (exp(m) * h * inner(grad(h), grad(v)) - xi * v) * dx - domain.along("left", 1.5 * v)

    return Equation(FunctionSpace(domain.mesh, "CG", 2), residual, fixed={"right": 1.0}, guess=1.5)


if __name__ == "__main__":
    main(physics)
