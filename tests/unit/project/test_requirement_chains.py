"""Requirements files that include each other are read whole, up to a limit."""

import pytest

from buildkit.errors import BadInput
from buildkit.project.wanted import Wanted


def chain(folder, length, lines, last="six\n"):
    for number in range(length):
        (folder / f"{number}.txt").write_text(lines.replace("NEXT", f"{number + 1}.txt"))
    (folder / f"{length}.txt").write_text(last)
    wanted = Wanted()
    wanted.read(folder / "0.txt")
    return wanted


@pytest.mark.parametrize(
    ("length", "lines"), [(24, "-r NEXT\n-r NEXT\n"), (24, "-c NEXT\n--requirement=./NEXT\n"), (1200, "-r NEXT\n")]
)
def test_too_many_files_are_refused(tmp_path, length, lines):
    with pytest.raises(BadInput, match=r"0\.txt is past the limit of 200 files"):
        chain(tmp_path, length, lines)


def test_too_much_text_is_refused(tmp_path):
    with pytest.raises(BadInput, match="limit of 4 MiB"):
        chain(tmp_path, 3, "-r NEXT\n-r NEXT\n", "#" * 900_000)


def test_a_file_may_be_included_twice_but_not_by_itself(tmp_path):
    wanted = chain(tmp_path, 1, "-r NEXT\n-c NEXT\n")
    assert (wanted.named, wanted.constraints) == (["six"], ["six"])
    assert chain(tmp_path, 199, "-r NEXT\n").named == ["six"]
    with pytest.raises(BadInput, match="includes itself"):
        chain(tmp_path, 2, "-r NEXT\n", "-r 1.txt\n")
