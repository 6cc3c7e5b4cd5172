"""Where a small benchmark ran, for its record."""

import json
import shlex
import subprocess
from pathlib import Path
from typing import Any

from gpukern._command import _machine
from gpukern._core.files import staged
from tests import mock_cuda

ROOT = Path(__file__).parent.parent


def commit_of(checkout: Path) -> str:
    status, output = subprocess.getstatusoutput(f"git -C {shlex.quote(str(checkout))} describe --always --dirty")
    return "unknown" if status else output


def describe(backend: str, commit: str | None) -> dict[str, Any]:
    """The commit, the machine and the versions. `ran_on` says in words whether that is a GPU."""
    record = _machine.describe(backend)
    on_the_mock = backend == "cuda" and mock_cuda.is_running()
    ran_on = "the mock of CUDA, NOT A GPU" if on_the_mock else _machine.label(record)
    return {"commit": commit or commit_of(ROOT), "ran_on": ran_on} | record


def write(path: Path, record: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path) as draft:
        draft.write_text(json.dumps(record, indent=1) + "\n")
