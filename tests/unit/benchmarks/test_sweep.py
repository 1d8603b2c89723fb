"""What `make sweep` chooses and keeps."""

from packaging.version import Version

from benchmarks import sweep


def test_the_last_patch_of_each_minor_from_2_30_on_is_taken():
    releases = map(Version, ["2.9.3", "2.30.0", "2.44.10", "2.44.2", "2.100.0"])
    assert list(map(str, sweep.last_patches(releases))) == ["2.100.0", "2.44.10", "2.30.0"]


def test_a_second_run_tries_only_what_has_not_passed(tmp_path, monkeypatch):
    problems = ["task: it hung", "", "unexpected"]
    monkeypatch.setattr(sweep, "attempt", lambda release, folder: sweep.Row(str(release), "3.12", problems.pop(0), 1))
    rows = [sweep.row_of(Version("2.40.0"), tmp_path, again=False) for _ in range(3)]
    assert [row.problem for row in rows] == ["task: it hung", "", ""]
    assert "| 2.40.0 | 3.12 | task: it hung |" in sweep.table(rows)
    assert sweep.row_of(Version("2.40.0"), tmp_path, again=True).problem == "unexpected"
