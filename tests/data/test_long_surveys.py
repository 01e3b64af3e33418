"""A steady job writes its made readings in the layout of the table that it was given."""

import pandas as pd
import pytest
from aquifers import run

ROWS = ["A,0.7,0.2,2024-05-01", "B,0.5,1,2024-06-01", "B,0.5,1,2024-05-01", "C,0.3,0.8,2024-06-01"]


@pytest.mark.parametrize("cell", ["", "0.5"])
def test_a_long_table_is_simulated_long(tmp_path, cell):
    (tmp_path / "plan.csv").write_text("Well,x,y,date,head (m),remark\n" + "".join(f"{row},{cell},\n" for row in ROWS))
    run("simulate", tmp_path, "truth.field=0", "observations={ file = 'plan.csv', noise = 1e-6 }")
    made, plan = pd.read_csv(tmp_path / "out/observations.csv"), pd.read_csv(tmp_path / "plan.csv")
    assert list(made) == ["Well", "x", "y", "date", "head (m)"]
    pd.testing.assert_frame_equal(made.iloc[:, :4], plan.iloc[:, :4])
    assert (abs(made["head (m)"] - 1) < 1e-4).tolist() == [False, True, True, False]  # B is where the head is fixed
    assert made["head (m)"].notna().all()
