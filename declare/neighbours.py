"""Proper priors on an image that tie each pixel to its neighbours.

    p(u) = Normal(mean of u | level, level_sd) exp(-sum over pixels of cost(u / scale)) / Z

With g the length of the gradient, the costs are:

    smooth     g^2 / 2
    edges      k^2 (sqrt(1 + g^2 / k^2) - 1)
    adaptive   c (log det(I + T) + 4 log(1 + trace T + 15 S)) / 6

The first is Gaussian. Under the second (Charbonnier et al. 1997), a large step costs only in
proportion to its height, so edges stay sharp. The third is a Student-t, so each patch finds its own
roughness and direction: T is the mean outer product of the gradients about a pixel, and S the sum
of its squared second derivatives. It could not be normalised with c = 1/2, and c is a little more.
No direction is favoured, and the grid wraps round: leave a margin about the data.

The evidence needs Z, which goes as scale^(N - 1). For a Gaussian it is a product over the waves of
the grid. Each other cost adds a constant for each pixel to that of its own quadratic part.
``benchmarks/field_constants.py`` measures these by thermodynamic integration.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply
from pytensor.tensor.random.op import RandomVariable

from .batch_op import BatchOp

type Cost = Literal["smooth", "edges", "adaptive"]

EDGE_BEND = 25.0  # 1 / k^2
ADAPTIVE_WEIGHT, _CURVATURE = 0.56, 15.0
LOG_VOLUMES: dict[Cost, float] = {"smooth": 0.0, "edges": 1.2928, "adaptive": 1.046}


def cost_of(cost: Cost, field: NDArray) -> tuple[float, NDArray]:
    """The cost summed over the pixels, and its gradient."""
    from .kernels import local_volumes, roughness

    wrapped = np.pad(field, 1, "wrap")
    if cost != "adaptive":
        return roughness(wrapped, EDGE_BEND if cost == "edges" else 0.0)
    volumes, slope = local_volumes(wrapped, _CURVATURE)
    return ADAPTIVE_WEIGHT / 6 * np.log(volumes, out=volumes).sum(), ADAPTIVE_WEIGHT / 6 * slope


def wave_precisions(cost: Cost, grid: tuple[int, int]) -> NDArray:
    """The eigenvalues of the cost's Hessian at a level field."""
    down, across = np.ix_(*(2 - 2 * np.cos(2 * np.pi * np.arange(n) / n) for n in grid))
    laplacian = down + across
    if cost != "adaptive":
        return laplacian
    trace = laplacian - down * across / 2
    return ADAPTIVE_WEIGHT / 3 * (5 * trace + 4 * _CURVATURE * laplacian**2)


class Roughness(BatchOp):
    """From a field and the number of a cost, to the summed cost and the slope of that."""

    __props__ = ()
    passes = 12

    def make_node(self, *inputs: Any) -> Apply:
        field, number = (pt.as_tensor(x).astype("float64") for x in inputs)
        return Apply(self, [field, number], [pt.dscalar(), field.type()])

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        def costs(fields: NDArray, number: NDArray) -> list[NDArray]:
            cost = list(LOG_VOLUMES)[int(number.item())]
            pairs = [cost_of(cost, field) for field in np.moveaxis(fields, -1, 0).copy()]
            totals, slopes = zip(*pairs, strict=True)
            return [np.array(totals), np.stack(slopes, axis=-1)]

        return costs

    def infer_shape(self, node: Any, shapes: Any) -> list[Any]:
        return [(), shapes[0]]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, True], [False, False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        self.require_first_derivative(cotangents)
        return [cotangents[0] * outputs[1], DisconnectedType()()]


class NeighbourFieldRV(RandomVariable):
    name = "neighbour_field"
    signature = "(m,n),(),(),(),()->(m,n)"
    dtype = "floatX"
    _print_name = ("NeighbourField", "\\operatorname{NeighbourField}")

    @classmethod
    def rng_fn(cls, *_: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        raise NotImplementedError("A NeighbourField cannot be drawn from directly. Sample it.")


class NeighbourField(Continuous):
    """``NeighbourField(name, scale, level, level_sd, grid=(rows, columns), edges=True)``.

    ``edges`` is False for the smooth cost, True for the one that keeps edges, or ``"adaptive"``.
    """

    rv_op = NeighbourFieldRV()

    @classmethod
    def dist(  # pyright: ignore[reportIncompatibleMethodOverride]
        cls,
        scale: Any,
        level: Any,
        level_sd: Any,
        *,
        grid: tuple[int, int],
        edges: bool | Literal["adaptive"] = True,
        **kwargs: Any,
    ) -> Any:
        if len(grid) != 2 or min(grid) < 2:
            raise ValueError(f"grid is (rows, columns), each at least 2, not {grid}.")
        if edges not in (False, True, "adaptive"):
            raise ValueError(f"edges is False, True or 'adaptive', not {edges!r}.")
        cost: Cost = edges if isinstance(edges, str) else "edges" if edges else "smooth"
        precisions = wave_precisions(cost, grid).ravel()[1:]
        log_volume = np.sum(0.5 * np.log(2 * np.pi / precisions) + LOG_VOLUMES[cost])
        number = float(list(LOG_VOLUMES).index(cost))
        centre = pt.full(grid, pt.as_tensor(level).astype("float64"))
        return super().dist([centre, level_sd, scale, number, log_volume], **kwargs)

    @staticmethod
    def support_point(rv: Any, size: Any, centre: Any, *_: Any) -> Any:
        return centre

    @staticmethod
    def logp(value: Any, centre: Any, level_sd: Any, scale: Any, cost: Any, log_volume: Any) -> Any:
        pixels = value.size.astype("float64")
        offset = (value.mean() - centre[0, 0]) / level_sd
        of_level = -0.5 * (offset**2 + pt.log(2 * np.pi * pixels * level_sd**2))
        total: Any = Roughness()(value / scale, cost)
        log_density = of_level - total[0] - (pixels - 1) * pt.log(scale) - log_volume
        return check_parameters(log_density, scale > 0, level_sd > 0, msg="scale, level_sd > 0")
