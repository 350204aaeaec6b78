"""Random PyTensor graphs over every batch rule, dtype and pattern of broadcasting.

A graph takes a few steps that are exact on quarters, so that ties and comparisons are the same on
any right evaluator, then perhaps one step that rounds, and then steps that magnify no error.
"""

import numpy as np
import pytensor
import pytensor.tensor as pt
from bayeszoo.inference.batch.algebra import Gram
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import view_op
from pytensor.raise_op import Assert
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import ProdWithoutZeros
from pytensor.tensor.reshape import join_dims, split_dims

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float32", "float64"]


def _named(names):
    return [getattr(pt, name) for name in names.split()]


EXACT_UNARY = _named("neg abs sqr sign floor ceil trunc round invert isnan isinf")
EXACT_UNARY += [Elemwise(scalar.identity)]
EXACT_BINARY = _named("add sub mul int_div mod maximum minimum lt gt le ge eq neq and_ or_ xor")
EXACT_BINARY += [pt.second]
EXACT_TERNARY = _named("switch clip add mul")
ROUNDED_UNARY = _named(
    "sqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos "
    "arctan arcsinh arccosh arctanh sigmoid softplus log1mexp gammaln psi tri_gamma erf erfc i0"
)
ROUNDED_UNARY += [lambda x, p=p: x**p for p in (-2.0, -1.0, 0.5, 1.0, 2.0, 3.0, 4, 5.0, 6.0)]
ROUNDED_BINARY = _named("true_div arctan2")


class Graph:
    """``edges`` adds NaN, infinities, the ends of each integer type and empty axes."""

    def __init__(self, rng, count, edges):
        self.rng, self.count, self.edges = rng, count, edges
        self.inputs, self.data, self.made = {}, {}, []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, p=0.5):
        return self.rng.random() < p

    def shape(self, ndim=None):
        lengths = [1, 2, 3, 3, 4, 5, 9] * 2 + [0] * self.edges
        return tuple(self.pick(lengths) for _ in range(ndim or self.pick([0, 1, 1, 2, 2, 3])))

    def numbers(self, shape, dtype):
        kind = np.dtype(dtype).kind
        x = self.rng.integers(0 if kind in "ub" else -8, 2 if kind == "b" else 9, shape)
        x = np.asarray(x / 4 if kind == "f" else x, dtype)
        if self.edges and kind != "b":
            top = kind != "f" and min(np.iinfo(dtype).max, 2**31 - 1)
            ends = [np.nan, np.inf, -np.inf, -0.0] if kind == "f" else [top, top - 1, top // 2]
            x = np.where(self.rng.random(shape) < 0.1, self.rng.choice(ends, shape), x)
        return x.astype(dtype)

    def leaf(self, shape, dtype=None, varies=None, numbers=None):
        dtype = dtype or self.pick([*DTYPES, "bool", "bool", *["float64"] * 6])
        numbers, x = numbers or (lambda s: self.numbers(s, dtype)), pt.TensorType(dtype, shape)()
        if self.chance(0.6) if varies is None else varies:
            self.inputs[x] = np.asarray(numbers((*shape, self.pick([self.count] * 5 + [1]))), dtype)
        elif self.chance():
            self.data[x] = np.asarray(numbers(shape), dtype)
        else:
            return pt.constant(np.asarray(numbers(shape), dtype))
        return x

    def beside(self, shape, dtype=None):
        """A new value or an earlier one, which broadcasts to this shape."""
        shape = tuple(1 if self.chance(0.25) else n for n in shape)[self.pick([0, 0, 0, 1, 2]) :]
        earlier = [x for x in self.made if x.type.shape == shape and dtype in (None, x.dtype)]
        return self.pick(earlier) if earlier and self.chance(0.4) else self.leaf(shape, dtype)

    def shape_of(self, x):
        return x.type.shape if None not in x.type.shape else self.at(0, [x])[0].shape

    def at(self, point, outputs):
        return self.pytensor_function(outputs)(point)

    def pytensor_function(self, outputs):
        symbols, mode = [*self.inputs, *self.data], pytensor.Mode("py", None)
        with pytensor.config.change_flags(cxx=""):  # or inner graphs are compiled
            function = pytensor.function(symbols, outputs, mode=mode, on_unused_input="ignore")
        return lambda i: function(
            *(x[..., min(i, x.shape[-1] - 1)] for x in self.inputs.values()), *self.data.values()
        )

    def axis(self, x):
        return int(self.rng.integers(-x.ndim, x.ndim))

    def axes(self, x):
        return None if self.chance(0.2) else tuple(k for k in range(x.ndim) if self.chance())

    def index(self, x):
        """Slices, integers and arrays: negative, repeated, side by side or apart, or a mask."""
        entries, common, varies = [], self.shape(), self.chance()
        for n in x.type.shape[: self.rng.integers(1, x.ndim + 1)]:
            if n == 0 or self.chance(0.45):
                ends = [self.pick([None, None, 0, 1, -1, n, -n - 1]) for _ in range(2)]
                entries.append(slice(*ends, self.pick([None, None, 2, -1])))
            elif not varies and not entries and self.chance(0.2):
                return (self.rng.random(n) < 0.6,)
            else:
                dtype = self.pick(INTEGERS)
                shape = () if self.chance(0.4) else tuple(self.pick([m, m, 1]) for m in common)
                low = 0 if dtype[0] == "u" else -n
                numbers = lambda s, low=low, n=n: self.rng.integers(low, n, s)  # noqa: E731
                entries.append(self.leaf(shape, dtype, varies and self.chance(0.8), numbers))
        return tuple(entries)

    def grow(self, x, steps):
        """One more step, trying others where PyTensor refuses the types or the shapes."""
        for _ in range(50):
            try:
                y = self.pick(steps)(self, x)
                shape = self.at(0, [y])[0].shape
            except (TypeError, ValueError, IndexError, NotImplementedError, OverflowError):
                continue
            if np.prod(shape) <= 2000 and y.ndim <= 4 and y.dtype != "float16":
                self.made.append(y if y.type.shape == shape else pt.specify_shape(y, shape))
                return self.made[-1]
        return x


def elementwise(functions, count):
    def step(g, x):
        shape = tuple(g.pick([2, 3]) if n == 1 and g.chance() else n for n in x.type.shape)
        operands = [x, *(g.beside(shape, g.pick([None, x.dtype])) for _ in range(count - 1))]
        function = g.pick(functions)
        if count > 2 and function in (pt.add, pt.mul):  # PyTensor's backends differ on mixed types
            operands = [y.astype(function(*operands).dtype) for y in operands]
        return function(*(operands[i] for i in g.rng.permutation(count)))

    return step


def cast(g, x):
    dtype = g.pick(DTYPES)
    if x.dtype.startswith("float") and "int" in dtype:  # out of range, C leaves it undefined
        x = pt.switch(pt.isnan(x), 0, pt.clip(x, 0 if dtype[0] == "u" else -100, 100))
    return x.astype(dtype)


def whole_power(g, x):
    return x.astype("int16") ** g.leaf((), "int8", numbers=lambda s: g.rng.integers(4, size=s))


def put(g, x):
    part = x[g.index(x)]
    y = g.beside(g.shape_of(part), x.dtype)
    if g.chance():
        return pt.set_subtensor(part, y)
    # Given a vector to broadcast, the np.add.at that PyTensor calls reads past its end.
    y = pt.atleast_Nd(y, n=part.ndim) if y.ndim == 1 else y
    return pt.inc_subtensor(part, y, ignore_duplicates=g.chance(0.2))


def reduction(functions):
    return lambda g, x: g.pick(functions)(x, axis=g.axes(x))


def product(g, x):
    n = x.type.shape[-1]
    other = g.leaf(g.pick([(n,), (n, 1), (n, 4), (n, 9), (*x.type.shape[:-2], n, 2)]))
    return (
        x @ other
        if g.chance()
        else (other.mT if other.ndim > 1 else other) @ pt.swapaxes(x, -1, max(-2, -x.ndim))
    )


def join(g, x):
    axis = g.axis(x)
    shape = list(x.type.shape)
    shape[axis] = g.pick([0, 1, 2])
    return pt.concatenate([x, g.leaf(tuple(shape)), x], axis)


def split(g, x):
    axis = g.axis(x)
    first = int(g.rng.integers(x.type.shape[axis] + 1))
    return g.pick(pt.split(x, [first, x.type.shape[axis] - first], n_splits=2, axis=axis))


def stacked(g, x):
    """An operation on the last axes, over the first."""
    core = pt.TensorType(x.dtype, x.type.shape[1:])()
    rest = x.type.shape[1:]
    y = g.pick(
        [
            lambda: core[::-1],
            lambda: core[np.array([0, -1, 0])],
            lambda: core.reshape((-1, rest[0])),
            lambda: pt.diagonal(core),
            lambda: view_op(core),
        ]
    )()
    shapes = [(*y.owner.inputs, y)[i].type.ndim for i in range(len(y.owner.inputs) + 1)]
    names = [f"({','.join(f'a{i}{k}' for k in range(n))})" for i, n in enumerate(shapes)]
    signature = f"{','.join(names[:-1])}->{names[-1]}"
    return Blockwise(y.owner.op, signature=signature)(x, *y.owner.inputs[1:])


def inner_graph(g, x):
    a, b = x.type(), g.beside(x.type.shape, x.dtype)
    c = b.type()
    return OpFromGraph([a, c], [pt.maximum(a, c) * a], inline=False)(x, b)


def ragged(g, x):
    n = g.leaf((), "int64", True, lambda s: g.rng.integers(1, 4, s))
    y = g.pick(
        [
            lambda: pt.arange(n),
            lambda: pt.eye(n),
            lambda: pt.set_subtensor(pt.empty((n,))[:], 2.0),
            lambda: pt.unique(x),
            lambda: pt.nonzero(x)[0],
            lambda: x[x > 0],
            lambda: x[:n],
            lambda: pt.repeat(x.ravel()[:2], pt.stack([n, 1])),
        ]
    )()
    return pt.isnan(y).sum() + y.size


def scanned(g, x):
    steps = g.pick([1, 3, 32, 33])
    start, drive = x.astype("float64"), g.leaf((steps,), "float64")

    def step(u, i, before, last, weight):
        return pt.tanh(weight * last + u) + 0.3 * before, last * (i % 2) + (u > 0) * (i > 1)

    taps = {"initial": pt.stack([start, -start]), "taps": [-2, -1]}
    sequences, weight = [drive, pt.arange(steps)], g.leaf((), "float64") / 4
    results = pytensor.scan(
        step,
        sequences,
        [taps, None],
        [weight],
        go_backwards=g.chance(),
        return_updates=False,
        mode="FAST_COMPILE",
    )
    return g.pick(results)[-2:]


def factorised(g, x):
    """A Cholesky factor or a triangular solve, sometimes of a matrix that has none."""
    n, lower, stack = g.pick([1, 2, 5, 24]), g.chance(), g.pick([(), (), (2,)])

    def matrices(shape):
        diagonal = g.rng.choice([n, n, n, 0 if g.edges else n], shape)
        eye = np.eye(n).reshape(n, n, *(1,) * (len(shape) - len(stack) - 2))
        return np.where(eye, diagonal, g.rng.uniform(-0.5, 0.5, shape))

    a = g.leaf((*stack, n, n), "float64", numbers=matrices)
    if g.chance():
        return pt.linalg.cholesky(a, lower=lower)
    shape = g.pick([(n,), (n, 1), (n, 6)])
    b = g.leaf(g.pick([(), stack]) + shape, "float64", numbers=lambda s: g.rng.normal(size=s))
    options = {"lower": lower, "unit_diagonal": g.chance(0.3), "b_ndim": len(shape)}
    return pt.linalg.solve_triangular(a, b, **options)


def gram(g, x):
    return Gram()(g.leaf((3, g.pick([3, 4, 9])), "float64"))


MOVES = [
    lambda g, x: x.dimshuffle(*g.pick([(), ("x",)]), *g.rng.permutation(x.ndim).tolist()),
    lambda g, x: pt.squeeze(x),
    lambda g, x: x.reshape(x.type.shape[::-1]),
    lambda g, x: join_dims(x),
    lambda g, x: split_dims(x, shape=(1, x.type.shape[0]), axis=0),
    lambda g, x: pt.broadcast_to(x, (2, *(g.pick([1, 3]) if n == 1 else n for n in x.type.shape))),
    lambda g, x: pt.diagonal(x, g.pick([-1, 0, 1]), *g.rng.permutation(max(x.ndim, 2))[:2]),
    lambda g, x: pt.repeat(x, g.rng.integers(3, size=x.type.shape[0]), axis=0),
    lambda g, x: pt.stack([x.ravel()[0], g.leaf(())]),
    lambda g, x: pt.tensor_from_scalar(pt.scalar_from_tensor(x.ravel()[-1])),
    lambda g, x: Assert()(view_op(x), g.leaf((), "uint8") >= 0),
    lambda g, x: pytensor.ifelse(g.leaf((), "bool"), x, g.leaf(x.type.shape, x.dtype)),
    *[lambda g, x: x[g.index(x)]] * 4,
    *[put] * 4,
    join,
    split,
    stacked,
]
SUMS = [reduction([pt.sum, pt.max, pt.min])] * 3
ARITHMETIC = [
    *[elementwise(EXACT_UNARY, 1)] * 3,
    *[elementwise(EXACT_BINARY, 2)] * 6,
    *[elementwise(EXACT_TERNARY, 3)] * 3,
    *[cast] * 2,
    whole_power,
]
EXACT = [
    *MOVES,
    *SUMS,
    *ARITHMETIC * 2,
    *[product] * 3,
    inner_graph,
    reduction([pt.all, pt.any, pt.argmax, pt.argmin]),
    lambda g, x: CAReduce(g.pick([scalar.and_, scalar.or_]), axis=(0,))(x),
    lambda g, x: pt.sum(x, axis=g.axes(x), dtype=x.dtype),
    lambda g, x: pt.cumsum(x, g.axis(x)).astype("float64"),
    lambda g, x: g.pick([pt.sort, pt.argsort])(x, g.axis(x), g.pick(["stable", "quicksort"])),
    lambda g, x: pt.argsort(pt.tile(x.ravel(), 20), kind=g.pick(["stable", "quicksort"])),
]
ROUNDED = [
    *[lambda g, x: g.pick(ROUNDED_UNARY)(x)] * 8,
    *[elementwise(ROUNDED_BINARY, 2)] * 2,
    lambda g, x: abs(x.astype("float64")) ** g.beside(x.type.shape, "float64"),
    lambda g, x: pt.cumprod(x.astype("float64"), g.axis(x)),
    reduction([pt.prod, pt.mean, lambda x, axis: ProdWithoutZeros(axis)(x)]),
    factorised,
    factorised,
    gram,
    scanned,
]


def random_graph(rng, count, edges, fusible):
    """A graph and its last value. A ``fusible`` one is mostly runs of elementwise operations."""
    g = Graph(rng, count, edges)
    x = g.leaf(g.shape(g.pick([1, 2, 3]) if fusible else None), varies=g.chance(0.9))
    for _ in range(rng.integers(3, 9) if fusible else rng.integers(1, 5)):
        x = g.grow(x, [*ARITHMETIC, MOVES[0]] if fusible else EXACT)
    if g.chance():
        x = g.grow(x, ROUNDED[:10] if fusible else ROUNDED)
    for _ in range(rng.integers(3)):
        x = g.grow(x, SUMS if fusible else [*MOVES, *SUMS])
    return g, x
