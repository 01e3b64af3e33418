import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parinv.base.errors import InputError
from parinv.base.formulas import Formula


@pytest.mark.parametrize(
    ("text", "value"),
    [("-x^2 + 1e-1", -3.9), ("2**x**-1", 2**0.5), ("Sin(pi/x) * max(x, 3)", 3), ("lambda/\n x", 2.5), (7, 7)],
)
def test_values(text, value):
    assert Formula(text, ["x", "lambda"]).evaluate({"x": np.float64(2), "lambda": 5}) == pytest.approx(value)


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "x.real", "x[0]", "'a'", "x < 1", "2x", "1,5", "9^9^9", "1j", "sin(x, x)", "y", "", "x # 1"],
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(InputError, match=r"^model\.head"):
        Formula(text, ["x"], "model.head")


@pytest.mark.parametrize("text", ["(" * 5000 + "x" + ")" * 5000, "-" * 5000 + "x", "x+" * 300 + "x", "x" * 30_000])
def test_limits(text):
    with pytest.raises(InputError):
        Formula(text, ["x"])


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"x0.1e+-*/^(),_ j'", "sin", "0x", "é"]), max_size=8).map("".join))
def test_any_text_is_a_formula_or_gets_a_message(text):
    with contextlib.suppress(InputError):
        assert np.shape(Formula(text, ["x"]).evaluate({"x": np.ones(2)})) in ((), (2,))
