"""Times each operation beside its peers, on the GPU if gpukern can use one and otherwise on the CPU."""

import argparse
import gc
import re
import sys
from pathlib import Path

import torch

import gpukern as gk
from gpukern.backends import native

from . import provenance, records, report, tables
from .gpu import RESUME_STATUS
from .gpu_machine import Gpu
from .machine import Cpu
from .session import PARTS, DeviceFailed, Session


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="part", help=f"default: {', '.join(PARTS)}")
    add("--only", default="", metavar="PATTERN", help="a regular expression for the rows to run")
    add("--out", type=Path, metavar="FOLDER", help="write BACKEND.json there after each row, or add to it")
    add("--resume", action="store_true", help="pass over the rows that the record in --out has tried")
    add("--record", action="store_true", help="put the rows into bench/results, and rewrite the docs' tables")
    add("--quiet", action="store_true", help="print no tables at the end")
    add("--divisor", type=int, default=1, metavar="N", help="do 1/N of each row's work, as a trial")
    add("--commit", help="the commit to record, for a copy of the tree without git")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"a part is one of {', '.join(PARTS)}, got {', '.join(unknown)}")
    if options.divisor < 1:
        parser.error("--divisor must be at least 1")
    if options.resume and not options.out:
        parser.error("--resume needs --out")
    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only: {error}")
    return options


def main() -> int:
    options = parse()
    torch.manual_seed(0)
    machine = Gpu() if gk.backend() == "cuda" else Cpu()
    backends = ["cuda"] if isinstance(machine, Gpu) else ["numpy"] if native.why_unusable() else ["native", "numpy"]
    if options.divisor > 1:
        machine.seconds, machine.tiny_batch, machine.rotate_bytes = 0, 1, 0
    commit = options.commit or provenance.commit_of(provenance.ROOT)
    session = Session(machine, backends, options.only, options.divisor, commit, options.out, options.resume)
    runs = list(session.runs.values())
    if not session.chosen_rows():
        raise SystemExit(f"no row's name matches {options.only!r}")
    if options.record and (reason := records.why_not_recordable(runs[0])):
        raise SystemExit(f"this run cannot be recorded: {reason}")
    # Garbage is collected after each row, which need not search the libraries' own objects.
    gc.freeze()
    try:
        for part in options.parts or PARTS:
            session.run(part)
    except DeviceFailed:
        print("The GPU takes no more work from this process. Run again with --resume.", file=sys.stderr)
        return RESUME_STATUS
    if not options.quiet:
        print(tables.sections(runs))
    if options.record:
        for run in runs:
            records.record(run)
        report.write_pages()
    print(tables.tally(runs[0]))
    # The record may also hold the failures of an earlier part.
    tried = {name for part in options.parts or PARTS for name in runs[0]["tried"].get(part, ())}
    return 1 if tried & runs[0]["failed"].keys() else 0


if __name__ == "__main__":
    raise SystemExit(main())
