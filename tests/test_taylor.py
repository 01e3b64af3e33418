"""What the Taylor test passes, and what it does not."""

import numpy as np
import pytest
from support import ROOT

from parinv.job.execute import study_of
from parinv.taylor import taylor_test

ZERO, ONE = np.zeros(1), np.ones(1)


@pytest.mark.parametrize("value", [lambda x: 0.0, lambda x: 7.0, lambda x: np.floor(150 * x)])
def test_a_constant_or_a_staircase_does_not_pass(value):
    test = taylor_test(lambda x: (value(x[0]), ZERO), ZERO, ONE)
    assert not test.passed and test.is_constant


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (3 * x[0] + 1, 3 * ONE),
        lambda x: (x[0] ** 2, 2 * x),
        lambda x: (1e-30 * (1 + x[0] ** 2), 2e-30 * x),
        lambda x: (1 + x[0] ** 4, 4 * x**3),
        lambda x: (np.exp(abs(x[0])), np.sign(x) * np.exp(abs(x))),
    ],
    ids=["line", "parabola", "tiny", "flat minimum", "corner"],
)
def test_a_right_gradient_passes(function):
    assert taylor_test(function, ZERO, ONE).passed


@pytest.mark.parametrize("function", [lambda x: (1 + x[0], ZERO), lambda x: (1.0, ONE)])
def test_a_wrong_gradient_is_not_called_a_constant(function):
    test = taylor_test(function, ZERO, ONE)
    assert not test.passed and test.order == pytest.approx(1)


def test_check_fails_a_job_whose_parameter_has_no_effect_on_the_records():
    settings = "parameters.u=0.1", "model.rates.x='u - q*(1 + sign(x - 2))/2'"
    result = study_of(ROOT / "tests/faults/state-threshold/job.toml", *settings).check()
    assert result.summary["status"] == "failed"
    assert any("does not change" in finding for finding in result.findings)
