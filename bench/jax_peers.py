"""Each row as JAX does it, under `jax.jit`."""

import functools
from collections.abc import Callable
from typing import Any

Peers = dict[str, Callable[..., Any]]


def jitted(function: Callable[..., Any], name: str = "JAX", x64: bool = False) -> Peers:
    """`function(jax, key, n, *arrays)`. JAX is imported late, so that without it only these peers are lost."""

    @functools.cache
    def prepared(n: int, *tensors: Any) -> Callable[[], Any]:
        import jax

        with jax.enable_x64(x64):
            arguments = jax.random.key(0), *map(jax.numpy.from_dlpack, tensors)
            compiled = jax.jit(lambda key, *arrays: function(jax, key, n, *arrays)).lower(*arguments).compile()

        def call() -> Any:
            with jax.enable_x64(x64):
                return compiled(*arguments)

        return call

    return {name: lambda n, *tensors: prepared(n, *tensors)()}


def _cut_with_noise(jax: Any, key: Any, exact: Any, dropped: int, dtype: str) -> Any:
    words = exact.view(f"uint{8 * exact.itemsize}")
    noise = (
        jax.random.bits(key, exact.shape, "uint16")
        if dropped == 16
        else jax.random.bits(key, exact.shape, "uint32") >> 32 - dropped
    )
    return ((words + noise) >> dropped << dropped).view(exact.dtype).astype(dtype)


def round_to_bfloat16() -> Peers:
    return jitted(lambda jax, key, _, x: _cut_with_noise(jax, key, x, 16, "bfloat16"))


def round_to_int8() -> Peers:
    return jitted(
        lambda jax, key, _, x: jax.numpy.floor(x + jax.random.uniform(key, x.shape)).clip(-128, 127).astype("int8")
    )


def stochastic_add(dtype: str) -> Peers:
    wide, dropped = ("float64", 29) if dtype == "float32" else ("float32", 16)

    def add(jax: Any, key: Any, _: int, x: Any, update: Any) -> Any:
        return _cut_with_noise(jax, key, x.astype(wide) - 0.01 * update.astype(wide), dropped, dtype)

    return jitted(add, x64=wide == "float64")


def quantize() -> Peers:
    return jitted(lambda _, __, ___, x: (x / 0.03).round().clip(-128, 127).astype("int8"))


def dequantize() -> Peers:
    return jitted(lambda _, __, ___, codes: codes.astype("float32") * 0.03)


def to_mxfp8() -> Peers:
    def quantize(_: Any, __: Any, ___: int, x: Any) -> Any:
        blocks = x.reshape(-1, 32).astype("float32")
        scales = ((abs(blocks).max(1, keepdims=True).view("int32") >> 23) - 8).clip(min=1)
        codes = (blocks / (scales << 23).view("float32")).clip(-448, 448).astype("float8_e4m3fn")
        return codes, scales.astype("uint8")

    return jitted(quantize)


def plain_law(law: str) -> Peers:
    return jitted(lambda jax, key, n: getattr(jax.random, law)(key, (n,)))


def integers() -> Peers:
    return jitted(lambda jax, key, n: jax.random.randint(key, (n,), 0, 1000, "int64"), x64=True)


def initializer(name: str, *options: Any) -> Peers:
    return jitted(lambda jax, key, _, w: getattr(jax.nn.initializers, name)(*options)(key, w.shape))


def shaped_law(law: str, *others: float) -> Peers:
    return jitted(lambda jax, key, _, shape: getattr(jax.random, law)(key, shape, *others))


def multinomial(draws: int, replacement: bool) -> Peers:
    def race(jax: Any, key: Any, _: int, w: Any) -> Any:
        ratios = w / jax.random.exponential(key, w.shape)
        return ratios.argmax(1) if draws == 1 else jax.lax.top_k(ratios, draws)[1]

    def search(jax: Any, key: Any, _: int, w: Any) -> Any:
        sums = w.cumsum(1)
        return jax.vmap(jax.numpy.searchsorted)(sums, jax.random.uniform(key, (len(w), draws)) * sums[:, -1:])

    return jitted(search if replacement else race)


def prepared_draws(sums: Any) -> Peers:
    (peer,) = jitted(lambda jax, key, n, sums: sums.searchsorted(jax.random.uniform(key, (n,)))).values()
    return {"JAX": lambda n: peer(n, sums)}


def sample_logits(top_k: int | None, top_p: float, temperature: float) -> Peers:
    def draw(jax: Any, key: Any, _: int, x: Any) -> Any:
        ordered, tokens = jax.lax.top_k(x, top_k or x.shape[1])
        weights = jax.nn.softmax(ordered.astype("float32") / temperature)
        weights *= weights.cumsum(1) - weights < top_p
        winners = (weights / jax.random.exponential(key, weights.shape)).argmax(1, keepdims=True)
        return jax.numpy.take_along_axis(tokens, winners, 1)

    return jitted(draw)


def histogram(bins: int, low: float, high: float) -> Peers:
    """Of magnitudes, if `low` is 0."""

    def count(jax: Any, _: Any, __: int, x: Any) -> Any:
        places = ((x if low else abs(x)) - low) * (bins / (high - low))
        return jax.numpy.zeros(bins, "int32").at[places.astype("int32")].add(1, mode="drop")

    return jitted(count)


def discretize() -> Peers:
    def codes(jax: Any, key: Any, n: int, g: Any, h: Any) -> Any:
        g, h, noise = g * (2 / abs(g).max()), h * (4 / h.max()), jax.random.uniform(key, (2, n))
        return jax.numpy.stack([h + noise[0], g + jax.numpy.copysign(noise[1], g)], 1).astype("int8")

    return jitted(codes)


def scatter_add() -> Peers:
    def add(jax: Any, _: Any, __: int, binned: Any, packed: Any) -> Any:
        both = (packed[:, 1].astype("int64") << 32) + packed[:, 0]
        return jax.numpy.zeros((255, 32), "int64").at[binned, jax.numpy.arange(32)].add(both[:, None])

    return jitted(add, x64=True)


def leaf_outputs() -> Peers:
    def outputs(jax: Any, _: Any, __: int, g: Any, h: Any, leaf: Any) -> Any:
        return -jax.ops.segment_sum(g, leaf, 255) / jax.ops.segment_sum(h, leaf, 255)

    return jitted(outputs, "JAX (inexact sums)")


def histogram_bits() -> Peers:
    def bits(jax: Any, _: Any, __: int, rows: Any) -> Any:
        return jax.numpy.where(rows < 64, 8, jax.numpy.where(rows < 16384, 16, 32)).astype("uint8")

    return jitted(bits)
