"""Cases that PSS/E accepts though they are untidy, from their job to their modes."""

import numpy as np
import pytest
from support import ROOT

from parinv.base.errors import InputError
from parinv.job.execute import study_of

RAW, DYR = ((ROOT / f"parinv/starters/grid/valley.{suffix}").read_text() for suffix in ("raw", "dyr"))
EXCITER = "6.0  -5.0  1.0  0.5  0.06  1.0  0  2.9  0.08  3.9  0.33"
VERSION_30 = """0    100 /PSS/E 30
Two buses

1,'ALPHA   ',138,3,0,0,1,1,1.02,0,1
2,'BETA    ',138,1,0,0,1,1,1,0,1
0
2,'1',1,1,1,50,10,0,0,0,0,1
0
1,'1',50,10,99,-99,1.02,0,100,0,0.25,0,0,1,1,100,99,0,1,1
0
1,2,'1',0.01,0.1,0,0,0,0,0,0,0,0,1,0,1,1
0
0
0
"""


def changed(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


@pytest.fixture
def check(tmp_path):
    def checked(*settings, raw=RAW, dyr=DYR):
        (tmp_path / "case.raw").write_text(raw)
        (tmp_path / "case.dyr").write_text(dyr)
        (tmp_path / "job.toml").write_text("[model]\nkind = 'grid'\nraw = 'case.raw'\ndyr = 'case.dyr'\n")
        result = study_of(tmp_path / "job.toml", *settings).check()
        return np.sort_complex(np.array(result.summary["modes"]) @ [1, 1j]), " ".join(result.findings), result

    return checked


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"raw": changed(RAW, " 5,  6,'1'", " 9999, 6,'1', 0.006, 0.052, 0.09, 0,0,0, 0,0,0,0, 0\n 5,  6,'1'")}, ""),
        ({"raw": changed(RAW, "2,'MILL',  ", "2,'O'HARA MILL ',")}, ""),
        ({"dyr": DYR + "99 'GENCLS' 1 3.0 0.0 /\n"}, "GENCLS of '1' at bus 99 (line 19)"),
        ({"dyr": DYR + "4 'TGOV1' C 0.04 0.5 1 0.2 2.4 8 0 /\n"}, "TGOV1 of 'C' at bus 4 (line 19)"),
    ],
    ids=["dead branch", "apostrophe", "absent machine", "absent unit"],
)
def test_what_plays_no_part_changes_nothing(check, files, said):
    modes, findings, _ = check(**files)
    np.testing.assert_allclose(modes, check()[0], atol=1e-6)
    assert said in findings


@pytest.mark.parametrize(("ke", "e2"), [(1.0, 0), (0, 3.9)])
def test_a_regulator_with_no_limits_and_no_saturation_is_free(check, ke, e2):
    free, _, _ = check(dyr=changed(DYR, EXCITER, f"0 0 {ke} 0.5 0.06 1.0 0 0 0 {e2} 0"))
    wide, _, _ = check(dyr=changed(DYR, EXCITER, f"99 -99 {ke} 0.5 0.06 1.0 0 0 0 0 0"))
    np.testing.assert_allclose(free, wide, atol=1e-6)


def test_a_generator_at_a_load_bus_is_out_of_service(check):
    modes, findings, _ = check(raw=changed(RAW, "13.8, 2", "13.8, 1"))
    switched_off, _, _ = check(raw=changed(RAW, "0.003, 0.19", "0.003, 0.19, 0, 0, 1, 0"))
    np.testing.assert_allclose(modes, switched_off, atol=1e-6)
    assert "type 1, and so out of service: '1' at bus 3" in findings


def test_a_supported_model_can_be_ignored(check):
    modes, findings, _ = check('model.ignore=["tgov1", "TGOV"]')
    np.testing.assert_allclose(modes, check(dyr=DYR.partition("// TGOV1")[0])[0], atol=1e-6)
    assert "TGOV1 (lines 16, 17, 18)" in findings
    assert "model.ignore names TGOV, which neither file has" in findings


def test_version_30_is_read_and_its_frequency_is_said(check):
    _, findings, result = check(raw=VERSION_30, dyr="1 'GENCLS' 1 4.0 1.0 /")
    near, far = result.tables["power_flow"]["vm"] * np.exp(1j * np.radians(result.tables["power_flow"]["va"]))
    assert far * np.conj((near - far) / (0.01 + 0.1j)) == pytest.approx(0.5 + 0.1j)
    assert "taken as 60 Hz" in findings


def test_the_job_gives_the_frequency_that_the_file_lacks(check):
    modes, findings, _ = check("model.frequency=50", raw=changed(RAW, ", 0, 1, 50.0 /", " /"))
    np.testing.assert_allclose(modes, check()[0], atol=1e-6)
    assert "nominal frequency" not in findings
    with pytest.raises(InputError, match=r"line 1: the case is for 50 Hz, but model\.frequency is 60"):
        check("model.frequency=60")
