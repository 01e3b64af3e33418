import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parinv.base.errors import InputError
from parinv.data import tables
from parinv.data.tables import read_table, write_table

CLEAN = "name,x,head\nA 1,1.5,-2.25\nB,1200.125,\n"


def read(folder, text):
    (folder / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    table = read_table(folder / "t.csv", ["x", "head"])
    return table.text("name"), table.numbers("x").tolist(), np.nan_to_num(table.numbers("head", blanks=True)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN + "END OF DATA FILE OF DATALOGGER FOR WINDOWS\n",
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " , "),
        'name,x,head\nA 1,"1,5","-2,25"\nB,"1.200,125",NA\n',
        'name,x,head\nA 1,1.5,−2.25\nB,"1,200.125",#N/A\n',
        'name  x  head\n"A 1"  1.5  -2.25\nB  1200.125  nan\n',
        "Wells, spring 2026\n\nNAME,X (m),Head [m],\n,,,\nA 1,1.5,-2.25,\n\nB,1200.125\n# checked\n",
        "name;x;head\n;[m];m NN\nA\u00a01;1,5;-2,25\n# C;3;4\nB;1\u00a0200,125;\n#checked;;\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == (["A 1", "B"], [1.5, 1200.125], [-2.25, 0])


def test_a_workbook(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        pd.DataFrame({"x": [0.1, 2], "head": [None, 1e-9]}).to_excel(book, startrow=2, startcol=1, index=False)
    table = read_table(tmp_path / "t.xlsx", ["x"])
    assert table.numbers("x").tolist() == [0.1, 2]
    assert table.numbers("head", blanks=True) == pytest.approx([np.nan, 1e-9], nan_ok=True)
    assert table.place(1).endswith("line 5")


def test_an_error_in_a_workbook_is_no_blank(tmp_path):
    pd.DataFrame({"x": [1, "#N/A", "#DIV/0!"]}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="line 4, column 'x': '#DIV/0!' is not a number"):
        read_table(tmp_path / "t.xlsx", ["x"]).numbers("x", blanks=True)


def test_a_code_among_values_of_its_size_is_a_reading(tmp_path):
    assert read(tmp_path, "name,x,head\n,-,-\nA,1,-999\nB,2,-1003")[2] == [-999, -1003]


def test_a_short_row_of_a_numbered_well_is_no_comment(tmp_path):
    assert read(tmp_path, 'name,x,head\n#7,5.404.100\n#8,2,"0,5"') == (["#7", "#8"], [5404100, 2], [0, 0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name,x,head\nA,"1,234",2\n', "line 2, column 'x'.*decimals or thousands"),
        ("name;x;head\nA;1.234;2,5\n", "line 2, column 'x'.*decimals or thousands"),
        ("name,x,head\nA,1,5,2,5\n", "line 2: 5 cells under 3"),
        ("name,x,head\nA,1,inf\n", "'inf' is not a number"),
        ("name,x,x,head\nA,1,2,3\n", "columns 2 and 3"),
        ("name,x,head\n", "no rows"),
        ("", "empty"),
        ("name,x,head\nA,1,2\nB,2,-9999\n", "line 3, column 'head': -9999 looks like a code"),
        ("name,x,head\nA,1,2\nTotal,1,2\n", "line 3: the row 'Total' seems to sum up"),
        ("Stände 2024;;\nname;Rechtswert;Stand\nA;1,5;2", "the likeliest one has name, Rechtswert, Stand"),
        (b"name,x,head\n\x81\x8d,1,2\n", "not text in UTF-8, UTF-16 or Windows-1252"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "t.csv").open("w") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_table(tmp_path / "t.csv", ["x"])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_numbers_read_back_exactly(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(path, pd.DataFrame({"x": values, "=name": "@risky"}))
    table = read_table(path, ["x"])
    assert table.numbers("x").tolist() == values
    assert table.text("'=name")[0] == "'@risky"
