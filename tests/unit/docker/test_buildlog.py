"""A failed build's log becomes a typed error."""

import pytest

from buildkit.docker import buildlog
from buildkit.errors import Failure


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("E: Unable to locate package absent", buildlog.UnknownSystemPackage),
        ("E: Version '9' for 'wget' was not found", buildlog.UnknownSystemPackage),
        ("E: Unable to correct problems, you have held broken packages.", buildlog.UnknownSystemPackage),
        ("W: Temporary failure resolving 'mirror'\n#4 E: Unable to locate package wget", Failure),
        ("something else", Failure),
    ],
)
def test_only_a_package_that_apt_cannot_install_is_the_fault_of_the_matrix(tmp_path, said, kind):
    log = tmp_path / "'apt'.log"
    log.write_text(f"#4 [amd64 1/1] RUN list\n#4 {said}\n#4 ERROR: exit code: 100\n")
    assert type(buildlog.explain("system-packages", log)) is kind
