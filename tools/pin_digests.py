"""Pin the NumPy backend's result for each selftest case that has no digest yet.

A pinned digest is never rewritten: a released stream must not change.

    python -m tools.pin_digests
"""

import json
from pathlib import Path

import gpukern as gk
from gpukern import _selftest

if __name__ == "__main__":
    pinned = _selftest.pinned()
    with gk.use_backend("numpy"):
        digests = {name: pinned.get(name) or _selftest.digest(call()) for name, call in _selftest.cases().items()}
    Path(_selftest.__file__).with_name("digests.json").write_text(json.dumps(digests, indent=1) + "\n")
