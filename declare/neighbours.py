"""Proper priors on an image that tie each pixel to its neighbours.

    p(u) = Normal(mean of u | level, level_sd) exp(-sum over pixels of cost(|grad u| / scale)) / Z

With cost(g) = g^2 / 2 the field is Gaussian and smooth. With the cost of Charbonnier et al. (1997),
k^2 (sqrt(1 + g^2 / k^2) - 1), a large step costs only in proportion to its height, so edges stay
sharp. The gradient is taken towards each of a pixel's four corners, so that no direction is
favoured, and the grid wraps round: leave a margin about the data.

The evidence needs Z. It goes as scale^(N - 1), and for the Gaussian is a product over the
eigenvalues of the grid's Laplacian. Keeping edges adds a constant for each pixel, which depends
on k alone. ``benchmarks/edge_constant.py`` measures it by thermodynamic integration.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply
from pytensor.tensor.random.op import RandomVariable

from .batch_op import BatchOp

EDGE_BEND = 25.0  # 1 / k^2
EDGE_LOG_VOLUME = 1.2928  # for each pixel, to within 0.0005


class Roughness(BatchOp):
    """From a field and 1 / k^2 to the summed cost of its gradients, and the slope of that."""

    __props__ = ()
    passes = 12

    def make_node(self, *inputs: Any) -> Apply:
        field, bend = (pt.as_tensor(x).astype("float64") for x in inputs)
        return Apply(self, [field, bend], [pt.dscalar(), field.type()])

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        from .kernels import roughness

        def energies(fields: NDArray, bend: NDArray) -> list[NDArray]:
            wrapped = np.pad(np.moveaxis(fields, -1, 0), ((0, 0), (1, 1), (1, 1)), "wrap")
            pairs = [roughness(field, bend.item()) for field in np.ascontiguousarray(wrapped)]
            totals, slopes = zip(*pairs, strict=True)
            return [np.array(totals), np.stack(slopes, axis=-1)]

        return energies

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
    """``NeighbourField(name, scale, level, level_sd, grid=(rows, columns), edges=True)``."""

    rv_op = NeighbourFieldRV()

    @classmethod
    def dist(  # pyright: ignore[reportIncompatibleMethodOverride]
        cls,
        scale: Any,
        level: Any,
        level_sd: Any,
        *,
        grid: tuple[int, int],
        edges: bool = True,
        **kwargs: Any,
    ) -> Any:
        if len(grid) != 2 or min(grid) < 2:
            raise ValueError(f"grid is (rows, columns), each at least 2, not {grid}.")
        down, across = (2 - 2 * np.cos(2 * np.pi * np.arange(n) / n) for n in grid)
        eigenvalues = np.add.outer(down, across).ravel()[1:]
        log_volume = np.sum(0.5 * np.log(2 * np.pi / eigenvalues) + edges * EDGE_LOG_VOLUME)
        centre = pt.full(grid, pt.as_tensor(level).astype("float64"))
        return super().dist([centre, level_sd, scale, edges * EDGE_BEND, log_volume], **kwargs)

    def support_point(rv: Any, size: Any, centre: Any, *_: Any) -> Any:
        return centre

    def logp(value: Any, centre: Any, level_sd: Any, scale: Any, bend: Any, log_volume: Any) -> Any:
        pixels = value.size.astype("float64")
        offset = (value.mean() - centre[0, 0]) / level_sd
        of_level = -0.5 * (offset**2 + pt.log(2 * np.pi * pixels * level_sd**2))
        cost: Any = Roughness()(value / scale, bend)
        log_density = of_level - cost[0] - (pixels - 1) * pt.log(scale) - log_volume
        return check_parameters(log_density, scale > 0, level_sd > 0, msg="scale, level_sd > 0")
