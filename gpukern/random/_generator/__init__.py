"""NumPy's Generator, on any device."""

import operator
from collections.abc import Mapping, MutableSequence, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from ..._core import keys
from ..._core.arguments import Size
from ..._core.array_types import AnyArray, ArrayLike, DTypeLike, IntegersLike
from ..._core.dtypes import UINT64
from ..._interop import outside_graphs
from ..._interop.placing import device_named
from . import elementwise, integers, sequences, vectors
from .operands import Source, read_to_host

_Bytes = bytes
_NumpyGenerator: TypeAlias = np.random.Generator | np.random.BitGenerator | np.random.RandomState
Seed: TypeAlias = int | Sequence[int] | np.ndarray | np.random.SeedSequence | keys.Generator | _NumpyGenerator | None


def _hashed(seed: Any) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, keys.Generator):
        key = keys.take_key(seed)
        seed = [key.seed, key.step]
    elif isinstance(seed, _NumpyGenerator):
        stream = seed if isinstance(seed, np.random.RandomState) else np.random.default_rng(seed)
        seed = int.from_bytes(stream.bytes(16), "little")
    # NumPy promises that a SeedSequence's words never change.
    sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(read_to_host("seed", seed))
    return int(sequence.generate_state(1, UINT64)[0])


class Generator(keys.Generator):
    """The methods of `numpy.random.Generator`, which give the same bits on every device. See `default_rng`.

    Results lie where the array arguments do, and else on `device`. With numbers and no `size` the result is a scalar on
    the host. Each call takes one key, so two draws of 3 are not one draw of 6. Every law of floats takes a `dtype`.
    It is a `gk.Generator` too. docs/generator.md lists the differences from NumPy.

    >>> rng = gk.random.Generator(7)
    >>> saved = rng.state
    >>> first = rng.standard_t(5, size=3)
    >>> gk.random.Generator.from_state(saved).standard_t(5, size=3).tolist() == first.tolist()
    True
    """

    def __init__(self, seed: Seed = None, *, device: str | None = None) -> None:
        device_named(device)
        super().__init__(_hashed(seed))
        self._device = device
        if isinstance(seed, keys.Generator) and not seed._is_seeded:
            self._mark_unseeded()
        if isinstance(seed, _NumpyGenerator):
            # Activation checkpointing would make it again from a later seed.
            self._recomputation = None

    @property
    def device(self) -> str | None:
        """Where results go if no array decides: "cpu", "cuda", such as "cuda:1", or None for the backend's."""
        return self._device

    @property
    def state(self) -> dict[str, Any]:
        """A JSON-ready snapshot, for `from_state`. Setting it rewinds this generator, which keeps its device."""
        return super().state | ({"device": self._device} if self._device else {})

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        device = self._device
        self.__setstate__(state)
        self._device = device

    @property
    def bit_generator(self) -> Self:
        """The generator itself, so that `rng.bit_generator.state` is read and set as in NumPy."""
        return self

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """A generator that continues where `state` was taken. Without its GPU, it takes the backend's device."""
        generator = super().from_state(state)
        try:
            device_named(device := state.get("device"))
        except (RuntimeError, ValueError):
            device = None
        generator._device = device
        return generator

    def spawn(self, n_children: int) -> list[Self]:  # type: ignore[override]
        """Independent generators on the same device. Each call gives new ones."""
        return [self.from_state({**child.state, "device": self._device}) for child in super().spawn(n_children)]

    def __repr__(self) -> str:
        return f"<gpukern.random.Generator seed={self._seed} step={self._step} device={self._device}>"

    def _source(self) -> Source:
        return Source(self, device_named(self._device))

    def _draw(self, method: str, parameters: tuple[Any, ...], size: Any, dtype: Any = None, out: Any = None) -> Any:
        return elementwise.draw(self._source(), method, parameters, size, dtype, out)

    # Simple draws

    @outside_graphs
    def random(self, size: Size | None = None, dtype: DTypeLike = np.float64, out: AnyArray | None = None) -> Any:
        """Uniform in [0, 1), on a grid of 2**-53, or 2**-24 in a narrower dtype."""
        return elementwise.unit_uniform(self._source(), size, dtype, out)

    @outside_graphs
    def integers(
        self,
        low: IntegersLike,
        high: IntegersLike | None = None,
        size: Size | None = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """Unbiased integers in [low, high), or [0, low) with no `high`. `endpoint` includes the upper end."""
        return integers.integers(self._source(), low, high, size, dtype, endpoint)

    @outside_graphs
    def bytes(self, length: int) -> _Bytes:
        """Random bytes, on the host."""
        if (length := operator.index(read_to_host("length", length))) < 0:
            raise ValueError(f"length must be at least 0, got {length}")
        words = integers.between(self._source().on_host(), -(2**63), 2**63 - 1, (-(-length // 8),))
        return words.view(np.uint8)[:length].tobytes()

    # Sequences

    @outside_graphs
    def choice(
        self,
        a: ArrayLike,
        size: Size | None = None,
        replace: bool = True,
        p: ArrayLike | None = None,  # (items,)
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """Items of `a`, or of `range(a)`. Without replacement they come in the order of drawing, whatever `shuffle` is,
        and with no `p` memory does not grow with `a`."""
        return sequences.choice(self._source(), a, size, replace, p, axis)

    @outside_graphs
    def permutation(self, x: ArrayLike, axis: int = 0) -> Any:
        """A shuffled copy of `x`, or of `range(x)`. Each order is equally likely."""
        return sequences.permutation(self._source(), x, axis)

    @outside_graphs
    def shuffle(self, x: AnyArray | MutableSequence[Any], axis: int = 0) -> None:
        """Puts an array or a list in the order that `permutation` would give."""
        sequences.shuffle(self._source(), x, axis)

    @outside_graphs
    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: AnyArray | None = None) -> Any:
        """Shuffles each line along `axis` on its own, or else all the elements."""
        return sequences.permuted(self._source(), x, axis, out)

    # Laws of floats

    @outside_graphs
    def standard_normal(
        self,
        size: Size | None = None,
        dtype: DTypeLike = np.float64,
        out: AnyArray | None = None,
    ) -> Any:
        """`normal(0, 1)`."""
        return self._draw("normal", (0.0, 1.0), size, dtype, out)

    @outside_graphs
    def standard_exponential(
        self,
        size: Size | None = None,
        dtype: DTypeLike = np.float64,
        method: str = "zig",
        out: AnyArray | None = None,
    ) -> Any:
        """`exponential(1)`, whatever the `method`."""
        return self._draw("exponential", (1.0,), size, dtype, out)

    @outside_graphs
    def standard_gamma(
        self,
        shape: ArrayLike,
        size: Size | None = None,
        dtype: DTypeLike = np.float64,
        out: AnyArray | None = None,
    ) -> Any:
        """`gamma(shape, 1)`."""
        return self._draw("gamma", (shape, 1.0), size, dtype, out)

    @outside_graphs
    def normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Normal. The tails end at 9.42 deviations, or 6.66 in a narrower dtype."""
        return self._draw("normal", (loc, scale), size, dtype)

    @outside_graphs
    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Uniform in [low, high). It gives `high` only where that equals `low`."""
        return self._draw("uniform", (low, high), size, dtype)

    @outside_graphs
    def exponential(self, scale: ArrayLike = 1.0, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Exponential with mean `scale`."""
        return self._draw("exponential", (scale,), size, dtype)

    @outside_graphs
    def gamma(
        self,
        shape: ArrayLike,
        scale: ArrayLike = 1.0,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Gamma. A draw too small for the dtype is its least normal number."""
        return self._draw("gamma", (shape, scale), size, dtype)

    @outside_graphs
    def beta(self, a: ArrayLike, b: ArrayLike, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Beta, with mean a / (a + b)."""
        return self._draw("beta", (a, b), size, dtype)

    @outside_graphs
    def lognormal(
        self,
        mean: ArrayLike = 0.0,
        sigma: ArrayLike = 1.0,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """The exponential of `normal(mean, sigma)`."""
        return self._draw("lognormal", (mean, sigma), size, dtype)

    @outside_graphs
    def laplace(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Laplace, with density in proportion to exp(-|x - loc| / scale)."""
        return self._draw("laplace", (loc, scale), size, dtype)

    @outside_graphs
    def logistic(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Logistic, with distribution function 1 / (1 + exp((loc - x) / scale))."""
        return self._draw("logistic", (loc, scale), size, dtype)

    @outside_graphs
    def gumbel(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Gumbel's law of maxima, with distribution function exp(-exp((loc - x) / scale))."""
        return self._draw("gumbel", (loc, scale), size, dtype)

    @outside_graphs
    def rayleigh(self, scale: ArrayLike = 1.0, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """The length of two normals of deviation `scale`."""
        return self._draw("rayleigh", (scale,), size, dtype)

    @outside_graphs
    def standard_cauchy(self, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Cauchy, with density 1 / (pi (1 + x**2))."""
        return self._draw("standard_cauchy", (), size, dtype)

    @outside_graphs
    def triangular(
        self,
        left: ArrayLike,
        mode: ArrayLike,
        right: ArrayLike,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """A density that rises from `left` to `mode`, and falls to `right`."""
        return self._draw("triangular", (left, mode, right), size, dtype)

    @outside_graphs
    def pareto(self, a: ArrayLike, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Lomax's law, with (1 + x)**-a beyond x."""
        return self._draw("pareto", (a,), size, dtype)

    @outside_graphs
    def power(self, a: ArrayLike, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """In [0, 1], with distribution function x**a."""
        return self._draw("power", (a,), size, dtype)

    @outside_graphs
    def weibull(self, a: ArrayLike, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Weibull, with exp(-x**a) beyond x. An `a` of 0 gives 0."""
        return self._draw("weibull", (a,), size, dtype)

    @outside_graphs
    def wald(
        self,
        mean: ArrayLike,
        scale: ArrayLike,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """The inverse Gaussian law."""
        return self._draw("wald", (mean, scale), size, dtype)

    @outside_graphs
    def vonmises(
        self,
        mu: ArrayLike,
        kappa: ArrayLike,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Angles in [-pi, pi], with density in proportion to exp(kappa cos(x - mu)). Exact for any `kappa`."""
        return self._draw("vonmises", (mu, kappa), size, dtype)

    @outside_graphs
    def chisquare(self, df: ArrayLike, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Chi-square with `df` degrees of freedom."""
        return self._draw("chisquare", (df,), size, dtype)

    @outside_graphs
    def noncentral_chisquare(
        self,
        df: ArrayLike,
        nonc: ArrayLike,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Chi-square with noncentrality `nonc`."""
        return self._draw("noncentral_chisquare", (df, nonc), size, dtype)

    @outside_graphs
    def standard_t(self, df: ArrayLike, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Student's t. An infinite `df` gives the normal law."""
        return self._draw("standard_t", (df,), size, dtype)

    @outside_graphs
    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Size | None = None, *, dtype: DTypeLike = np.float64) -> Any:
        """Fisher's F: the ratio of two chi-squares, each over its degrees of freedom."""
        return self._draw("f", (dfnum, dfden), size, dtype)

    @outside_graphs
    def noncentral_f(
        self,
        dfnum: ArrayLike,
        dfden: ArrayLike,
        nonc: ArrayLike,
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:
        """Fisher's F, whose numerator has noncentrality `nonc`."""
        return self._draw("noncentral_f", (dfnum, dfden, nonc), size, dtype)

    # Laws of integers

    @outside_graphs
    def poisson(self, lam: ArrayLike = 1.0, size: Size | None = None) -> Any:
        """Poisson counts with mean `lam`."""
        return self._draw("poisson", (lam,), size)

    @outside_graphs
    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size | None = None) -> Any:
        """The successes in `n` trials."""
        return self._draw("binomial", (n, p), size)

    @outside_graphs
    def geometric(self, p: ArrayLike, size: Size | None = None) -> Any:
        """The trials up to the first success. As in NumPy, a count beyond int64 is its largest."""
        return self._draw("geometric", (p,), size)

    @outside_graphs
    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Size | None = None) -> Any:
        """The failures before `n` successes."""
        return self._draw("negative_binomial", (n, p), size)

    @outside_graphs
    def hypergeometric(self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Size | None = None) -> Any:
        """The good balls among `nsample`, drawn without replacement."""
        return self._draw("hypergeometric", (ngood, nbad, nsample), size)

    @outside_graphs
    def logseries(self, p: ArrayLike, size: Size | None = None) -> Any:
        """Counts k from 1 up, in proportion to p**k / k."""
        return self._draw("logseries", (p,), size)

    @outside_graphs
    def zipf(self, a: ArrayLike, size: Size | None = None) -> Any:
        """Counts k from 1 up to the largest int64, in proportion to k**-a."""
        return self._draw("zipf", (a,), size)

    # Laws of vectors

    @outside_graphs
    def multivariate_normal(
        self,
        mean: ArrayLike,  # (n,)
        cov: ArrayLike,  # (n, n)
        size: Size | None = None,
        check_valid: str = "raise",
        tol: float = 1e-8,
        *,
        method: str = "svd",
        dtype: DTypeLike = np.float64,
    ) -> Any:  # (*size, n)
        """Normal vectors. `cov` is factored on the host, the same way whatever the `method`, and may be singular unless
        that is "cholesky". An invalid one raises, where NumPy only warns."""
        return vectors.multivariate_normal(self._source(), mean, cov, size, check_valid, tol, method, dtype)

    @outside_graphs
    def dirichlet(
        self,
        alpha: ArrayLike,  # (categories,)
        size: Size | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> Any:  # (*size, categories)
        """Shares that sum to 1, for any `alpha`, however small."""
        return vectors.dirichlet(self._source(), alpha, size, dtype)

    @outside_graphs
    def multinomial(
        self,
        n: IntegersLike,  # (...)
        pvals: ArrayLike,  # (..., categories)
        size: Size | None = None,
    ) -> Any:  # (..., categories)
        """How many of `n` draws fall on each category. As in NumPy, the last has whatever probability is left."""
        return vectors.multinomial(self._source(), n, pvals, size)

    @outside_graphs
    def multivariate_hypergeometric(
        self,
        colors: IntegersLike,  # (colours,)
        nsample: int,
        size: Size | None = None,
        method: str = "marginals",
    ) -> Any:  # (*size, colours)
        """How many of `nsample` balls, drawn without replacement, have each colour. Both methods give the same."""
        return vectors.multivariate_hypergeometric(self._source(), colors, nsample, size, method)


def default_rng(seed: Seed = None, *, device: str | None = None) -> Generator:
    """A `Generator`, in place of `numpy.random.default_rng(seed)`. Its streams are not NumPy's.

    `seed` is None, an int of any size, a sequence of ints or a `SeedSequence`. A `Generator` comes back as it is, and
    any other generator gives up a seed. `device` is "cpu", "cuda" or such as "cuda:1"; by default it is the backend's.

    >>> rng = gk.random.default_rng(7)
    >>> sorted(rng.permutation(5).tolist()), type(rng.random()), rng.choice(["heads"], 2).tolist()
    ([0, 1, 2, 3, 4], <class 'float'>, ['heads', 'heads'])
    """
    if not isinstance(seed, Generator):
        return Generator(seed, device=device)
    if device not in (None, seed.device):
        raise ValueError(f"the generator has device {seed.device!r}; Generator(rng, device={device!r}) seeds another")
    return seed
