"""The generated pages are current, the links lead somewhere, and the quickstart prints what it should."""

import re
import runpy

import pytest

from bench import calibration_report, report
from gpukern._command import main
from tests.support import ROOT
from tools import write_reference


@pytest.mark.parametrize(
    "writer",
    # The reference also describes the package's PyTorch classes.
    [calibration_report, report, pytest.param(write_reference, marks=pytest.mark.frameworks)],
    ids=lambda module: module.__name__,
)
def test_the_page_is_current(writer):
    assert writer.PAGE.read_text() == writer.page(), f"run python -m {writer.__name__}"


def test_the_readmes_table_is_current():
    assert report.README.read_text() == report.readme(), "run python -m bench.report"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_lists_every_command(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    commands = re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE)
    assert re.findall(r"^\| `gpukern (\w+)", write_reference.PAGE.read_text(), re.MULTILINE) == commands


def test_the_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples/quickstart.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"distilbert_ffn +11.81 +1.67", printed)
    assert re.search(r"nearest 1.000, stochastic 1.(49|50)", printed)
    assert re.search(r"probability 0.7035, drawn 0.70", printed)
    assert re.search(r"above 0.99: 0.99[01]", printed)
    assert re.search(r"digest (\w+) in one call, \1 from two shards", printed)
