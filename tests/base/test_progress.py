from parinv.base import progress


def test_the_live_line_gets_through_mpiexec_and_leaves_the_cursor_visible(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_on_terminal", lambda: True)
    display = progress.Progress(speaks=True)
    with display.task("fit"):
        display.update("iteration 1")
        live = capsys.readouterr().out
    display.say("done")
    assert "iteration 1" in live
    assert live.endswith("\x1b[A\n")
    assert "\x1b[?25l" not in live
    assert capsys.readouterr().out.endswith("\ndone\n")
