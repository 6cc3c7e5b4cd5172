"""Writes the entries of docs/reference.md from the docstrings.

python -m tools.write_reference
"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import gpukern as gk
from gpukern.random._generator.table import ANY, LAWS

PAGE = Path(__file__).parent.parent / "docs/reference.md"
MARKER = "<!-- tools/write_reference.py writes everything below. -->"


def _signature(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"]))


def _limits(method: str) -> str:
    """What one of the generator's element-wise laws asks of its parameters."""
    row = LAWS[method]
    rules = [f"`{name}` must be {allowed.rule}" for name, allowed in row.parameters.items() if allowed != ANY]
    rules += [row.relation[1]] * bool(row.relation[1])
    return f" {'; '.join(rules)}." if rules else ""


def _entry(name: str, value: Any) -> Iterator[str]:
    prose, _, example = (inspect.getdoc(value) or "").partition(">>>")
    yield from (f"### {name}", f"```python\n{name}{_signature(value)}\n```", prose.strip())
    members = []
    for member in vars(value) if inspect.isclass(value) else ():
        attribute = getattr(value, member)
        is_default = not (callable(attribute) or inspect.isdatadescriptor(attribute))
        if (member == "__call__" or member[0] != "_") and isinstance(attribute.__doc__, str) and not is_default:
            call = "" if inspect.isdatadescriptor(attribute) else _signature(attribute)
            limits = _limits(member) if value is gk.random.Generator and member in LAWS else ""
            members.append(f"- `.{member}{call}`: {' '.join(attribute.__doc__.split())}{limits}")
    if members:
        yield "\n".join(members)
    if example:
        yield f"```pycon\n>>>{example}\n```"


def _section(title: str, module: ModuleType) -> Iterator[str]:
    yield from (f"## {title}", (inspect.getdoc(module) or "").replace(" PYTEST_DONT_REWRITE", ""))
    values = {name: getattr(module, name) for name in module.__all__}
    for name, value in sorted(values.items(), key=lambda item: inspect.ismodule(item[1])):
        yield from _section(f"{title}.{name}", value) if inspect.ismodule(value) else _entry(name, value)


def page() -> str:
    return (
        "\n\n".join(
            [
                PAGE.read_text().split(MARKER)[0] + MARKER,
                *_section("gk", gk),
                *_section("gk.torch", gk.torch),
                *_section("gk.testing", gk.testing),
            ]
        )
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
