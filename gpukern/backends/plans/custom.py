"""The launch plan of a user's kernel, and the C++ around its body."""

from collections.abc import Sequence
from typing import Any

from ..._core.dtypes import BOOL, INTEGERS, DType
from ..interface import Array, Body, Operand, Origin, Stream
from .device import NULL, Device, operand, placement, plan, stream_arguments
from .sources import APPENDED, CUSTOM
from .stand_ins import number_kind

# A body with a loop may take long on few bytes. On a CPU, this much starts every thread and watches for Ctrl-C.
_REACH_OF_A_LOOP = 2**26


def _type(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else f"user_{dtype.name}"


def _read(number: int, value: Operand, dtype: DType) -> str:
    """The C++ for an element of a parameter of `dtype`. An array with no axes may be of another, as a number may."""
    element = f"element_at(given{number}, at)"
    if number_kind(value) or value.dtype == dtype or dtype == BOOL or dtype in INTEGERS:
        return element
    return f"(f64){_type(value.dtype)}({element})"


@plan
def custom(
    device: Device,
    body: Body,
    values: Sequence[Operand | None],
    results: Sequence[Array],
    check: bool,
    stream: Stream | None,
    origin: Origin,
    item_size: int,
) -> None:
    """`values` has one for each of the body's parameters. That of an output is what it starts as, or None for 0.

    Unless `item_size` is 0, the whole is a row of items of that size, and `i` is the place in one.
    """
    shape, outs = results[0].shape, iter(results)
    parameters, variables, stores, args = [], [], [], list[Any]()
    for number, (parameter, value) in enumerate(zip(body.parameters, values, strict=True)):
        name, declared = f"user_{parameter.name}", _type(parameter.dtype)
        if parameter.is_raw:
            parameters.append(f"const StoredAs<{declared}>* table{number}, i64 length{number}")
            variables.append(f"const Table<{declared}> {name} = {{table{number}, length{number}, status}};")
            args += value, value.size  # type: ignore[union-attr]
            continue
        value = 0 if value is None else value
        kind, given = operand(value, shape)
        parameters.append(f"{kind} given{number}")
        qualifier = "" if parameter.is_output else "const "
        variables.append(f"{qualifier}{declared} {name}({_read(number, value, parameter.dtype)});")
        args.append(given)
        if parameter.is_output:
            parameters.append(f"StoredAs<{declared}>* out{number}")
            stores.append(f"out{number}[at] = to_store({name});")
            args.append(next(outs))
    variables += [f"typedef {_type(dtype)} user_{letter};" for letter, dtype in body.placeholders]
    variables += [f"DrawSite site{site}(stream, place, {site});" for site in range(body.draw_sites)]
    origin_type, start = placement(origin)
    kernel = f"gpukern_{body.name}"
    newline = "\n"
    # The lambda lets `return` end the element, and the loop around the text lets `continue` do so, as in CuPy.
    # Unless told that one block is enough, ptxas spills a long body to stay at 64 registers.
    text = f"""KERNEL(BLOCK, 1) {kernel}(u64* status, i64 count, {origin_type} origin, u64 item_size,
                                         {", ".join(parameters)}, STREAM_PARAMETERS) {{
    const Stream stream(STREAM_ARGUMENTS);
    for (const i64 at : thread_share(count)) {{
        const u64 place = place_of(origin, at);
        [[maybe_unused]] const i64 user_i = item_size ? place % item_size : place;
        {newline.join(variables)}
        [&]() -> void {{ do {{
#line 1 "{Body.FILE}"
{body.text}
        ; }} while (false); }}();
        {newline.join(stores)}
    }}
}}"""
    count = results[0].size
    is_checked = check and any(parameter.is_raw for parameter in body.parameters)
    status = device.memory.status() if is_checked and count else NULL
    args = [status, count, start, item_size, *args, *stream_arguments(stream)]
    reach = _REACH_OF_A_LOOP * body.has_loop
    device.launch((CUSTOM, ((APPENDED, text),)), kernel, device.blocks_for(count), *args, reach=reach)
