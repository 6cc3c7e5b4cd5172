"""No test is left out of CI in silence."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

SKIP = "pytest.importorskip('not_installed')"
IN_A_TEST = f"import pytest\ndef test(): {SKIP}"
IN_A_FILE = f"import pytest\n{SKIP}\ndef test(): pass"


@pytest.mark.parametrize(
    ("source", "options", "outcome"),
    [
        (IN_A_TEST, [], "1 skipped"),
        (IN_A_TEST, ["--require-all", "-m", "not frameworks"], "1 failed"),
        (IN_A_FILE, ["--require-all", "-m", "not frameworks"], "1 skipped"),
        (IN_A_FILE, ["--require-all", "-m", "frameworks"], "1 error"),
    ],
    ids=["a user's run", "a test with no marker", "a file in the first pass", "a file in the second pass"],
)
def test_a_missing_package_fails_where_all_is_required(tmp_path, source, options, outcome):
    (tmp_path / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", "--backend=numpy", *options]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith(f"{outcome} in"), done.stdout + done.stderr


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()
