"""What the user wrote: its parameters, and its body with every name set apart from ours and from CUDA's."""

import functools
import hashlib
import re
from typing import NamedTuple

from .._core.dtypes import BOOL, E4M3, E5M2, REALS, DType, DTypeSet
from ..backends.interface import Body

TYPES = DTypeSet("bool, an integer type, a float type, float8_e4m3fn or float8_e5m2", BOOL, *REALS, E4M3, E5M2)
_PREFIX = "user_"
# Any other word gets the prefix. So `static`, `struct` or `asm` do not compile, and nor does a function of CUDA's.
_KEYWORDS = {
    *("auto", "bool", "char", "double", "float", "int", "long", "short", "signed", "unsigned", "void"),
    *("const", "constexpr", "decltype", "sizeof", "static_cast", "typedef", "using"),
    *("true", "false", "and", "or", "not"),
    *("break", "case", "continue", "default", "do", "else", "for", "goto", "if", "return", "switch", "while"),
}
_TOKEN = re.compile(
    r"""(?P<blank> \s+ | //[^\n]* | /\*.*?\*/ | \#[ ]*pragma[ ]+unroll[ 0-9]*(?=\n) )
      | (?P<number> \.?\d (?: [eEpP][+-] | '\w | [\w.] )* )
      | (?P<word> [A-Za-z_]\w* )
      | (?P<other> '(?:\\.|[^'\\])' | . )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
# What a compiler's message may hold of our C++, and what stands for it.
_IN_THE_USERS_WORDS = (
    (r"; did you mean.*| \{aka .*?\}| \(aka .*?\)| \[-f\w+\]", ""),
    (r".*(\bInOrder\b|class template argument).*", "pow, min and max each take two numbers"),
    (r"\bsite\d+\b|\bDrawSite\b", "rng"),
    (r"\bNarrow<(\w+)>", r"\1"),
    (r"\bTable<(\w+) ?>", r"raw \1"),
    (rf"\b{_PREFIX}", ""),
)
_CLOSING = {")": "(", "]": "[", "}": "{"}


class Declared(NamedTuple):
    name: str
    # A dtype, or a letter that stands for the dtype of the arrays that are given for it.
    type: DType | str
    is_raw: bool
    is_output: bool


class Text(NamedTuple):
    parameters: tuple[Declared, ...]
    # In C++, with the prefixes.
    body: str
    # How many places in the text draw random numbers. Each has a stream of its own.
    draw_sites: int
    has_loop: bool
    # Sets its random stream apart from other kernels'. Spaces and comments do not count.
    digest: str


@functools.lru_cache(maxsize=256)
def parsed(in_params: str, out_params: str, operation: str) -> Text:
    parameters = (*_parameters(in_params, False), *_parameters(out_params, True))
    names = [parameter.name for parameter in parameters]
    if not any(parameter.is_output for parameter in parameters):
        raise ValueError("out_params must name at least one output")
    reserved = {"i", "rng", *_KEYWORDS, *(own.type for own in parameters if isinstance(own.type, str))}
    if taken := [name for name in names if name in reserved or names.count(name) > 1]:
        raise ValueError(f"a parameter cannot be called {taken[0]!r}: that name is taken")
    body, tokens, draw_sites = _translated(operation)
    written = [f"{own.type} {own.name}" for own in parameters]
    digest = hashlib.sha256(" ".join([*written, *tokens]).encode()).hexdigest()[:32]
    return Text(parameters, body, draw_sites, not {"for", "while", "goto"}.isdisjoint(tokens), digest)


def _parameters(text: str, are_outputs: bool) -> list[Declared]:
    found = []
    for entry in filter(str.strip, text.split(",")):
        if not (match := re.fullmatch(r"\s*(raw\s+)?(\w+)\s+([A-Za-z_]\w*)\s*", entry, re.ASCII)):
            raise ValueError(f"a parameter is a type and a name, as in 'float32 x', got {entry.strip()!r}")
        raw, kind, name = match.groups()
        if kind not in TYPES.by_name and not (len(kind) == 1 and kind.isalpha() and kind != "i"):
            raise ValueError(f"the type of {name} must be {TYPES.description}, or one letter but i; got {kind!r}")
        if raw and are_outputs:
            raise ValueError(f"the output {name} cannot be raw: the order of writes would differ between devices")
        found.append(Declared(name, TYPES.by_name.get(kind, kind), bool(raw), are_outputs))
    return found


def _translated(operation: str) -> tuple[str, list[str], int]:
    """The C++, the tokens as written, and how many draws they name. Lines keep their numbers."""
    pieces, tokens, draw_sites, brackets = [], [""], 0, list[str]()
    for match in _TOKEN.finditer(operation):
        token, kind = match[0], match.lastgroup
        if kind == "blank":
            pieces.append(token if token.isspace() or token[0] == "#" else " " + "\n" * token.count("\n"))
            continue
        if token in "([{":
            brackets.append(token)
        is_unmatched = token in _CLOSING and (brackets.pop() if brackets else None) != _CLOSING[token]
        if reason := f"this {token} closes nothing" if is_unmatched else _refusal(token, kind, tokens[-1]):
            raise ValueError(_quoted(operation, operation.count("\n", 0, match.start()) + 1, reason))
        tokens.append(token)
        if token == "rng":
            if not re.match(r"\s*[.)]" if tokens[-2] == "," else r"\s*\.", operation[match.end() :]):
                line = operation.count("\n", 0, match.start()) + 1
                raise ValueError(_quoted(operation, line, "rng can only draw, or be given to stochastic_round"))
            token, draw_sites = f"site{draw_sites}", draw_sites + 1
        elif kind == "word" and token not in _KEYWORDS:
            token = _PREFIX + token
        pieces.append(token)
    if brackets:
        raise ValueError(f"the operation has a {brackets[-1]} that is never closed")
    return "".join(pieces), tokens[1:], draw_sites


def _refusal(token: str, kind: str | None, before: str) -> str | None:
    """Why the token could give other bits on another device, or None."""
    if token in ("#", "\\", '"') or not token.isascii():
        return f"{token} cannot be used here: only comments and #pragma unroll stand beside the code"
    follows_a_value = before in (")", "]") or (before.isidentifier() and before not in _KEYWORDS)
    if token == "[" and not follows_a_value:
        return "a lambda cannot be used, since compilers differ in the order of its calls"
    is_float = kind == "number" and bool(re.search(r"[.p]" if token[:2].lower() == "0x" else r"[.e]", token.lower()))
    if {before, token} == {"long", "double"} or (is_float and token[-1] in "lL"):
        return "a GPU has no long double"
    return None


def _quoted(operation: str, line: int, reason: str) -> str:
    lines = operation.splitlines() or [""]
    line = min(line, len(lines))
    return f"line {line} of the operation: {reason}\n    {lines[line - 1].strip()}"


def explained(operation: str, compiler_output: str) -> str | None:
    """The compiler's first complaint, at the user's own line and in the user's own names. None if it has none."""
    # NVRTC warns first, of lines that are not at fault. It has a blank line after each message.
    messages = "\n\n".join(own for own in compiler_output.split("\n\n") if not re.search(r"\): warning #", own))
    # An error inside one of our templates is followed by "at line 3 of ..." there.
    place = re.search(rf"{Body.FILE}[:(](\d+)|line (\d+) of \"?{Body.FILE}", messages)
    error = re.search(r"error(?: #[\w-]+)?: (.*)", messages)
    if not (place and error):
        return None
    reason = error[1]
    for pattern, replacement in _IN_THE_USERS_WORDS:
        reason = re.sub(pattern, replacement, reason)
    return _quoted(operation, int(place[1] or place[2]), reason)
