from fedguild.cli.following import _Tail


def test_an_apps_log_is_shown_without_colours_or_anything_that_a_terminal_acts_on(tmp_path):
    shown = []
    tail = _Tail(tmp_path / "log", shown.append)
    (tmp_path / "log").write_text("\x1b[92mINFO\x1b[0m: round 1\n\x1b[2Jgone\n")
    tail.catch_up()
    assert shown == ["INFO: round 1", " [2Jgone"]
