"""The sparse matrix of a linear function, from a few evaluations (Curtis, Powell and Reid 1974).

Columns that share no row get one colour, and are measured together.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..adapter import CompiledModel
from ..adapter.effects import Design
from .cholesky import pattern_of

STEP = 2.0**24  # any step is exact for a linear function, and a long one outweighs its offset


@dataclass(frozen=True)
class Colouring:
    colours: NDArray

    @classmethod
    def of(cls, links: Any, alone: NDArray | None = None) -> "Colouring":
        """The columns marked ``alone`` get a colour each."""
        from .sparse_kernels import colour

        alone = np.zeros(links.shape[1], bool) if alone is None else alone
        colours = np.cumsum(alone) - 1
        shared = sparse.csc_array(sparse.csc_array(links)[:, ~alone])
        colours[~alone] = alone.sum() + colour(pattern_of(shared), links.shape[0])
        return cls(colours)

    @property
    def count(self) -> int:
        return 1 + int(self.colours.max(initial=-1))

    def probes(self) -> NDArray:
        """A column for each colour, and then one of zeros."""
        return STEP * (self.colours[:, None] == np.arange(self.count + 1))

    def entries(self, outputs: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
        """``outputs`` is the function at the probes, as (row, probe, ...)."""
        return (outputs[rows, self.colours[columns]] - outputs[rows, -1]) / STEP


def design_matrix(model: CompiledModel, design: Design) -> tuple[Any, NDArray] | None:
    """The design's matrix and its offset, for the model's data. None if it is too large."""
    zeros = [np.zeros((*block.shape, 1)) for block in model.blocks.values()]
    with np.errstate(all="ignore"):
        example = design.example.plan(model.data)(*zeros, size=1)
    edges = np.cumsum([0, *(x.size for x in example)])
    spans = list(pairwise(edges))
    sources = {x: np.arange(*span) for x, span in zip(design.symbols, spans, strict=True)}
    example = [*(np.zeros(x.shape) for x in example), *zeros]
    found = design.rows.patterns(sources, model.data, example)
    if found is None:
        return None
    colouring, (rows, columns) = Colouring.of(found[0]), found[0].nonzero()
    probes, shapes = colouring.probes(), [x.shape[:-1] for x in example]
    inputs = [probes[a:b].reshape(*shape, -1) for (a, b), shape in zip(spans, shapes, strict=False)]
    outputs = design.rows.plan(model.data, example)(*inputs, *zeros, size=probes.shape[1])[0]
    entries = colouring.entries(outputs, rows, columns)
    return sparse.csr_array((entries, (rows, columns)), found[0].shape), outputs[:, -1]


def adder(targets: NDArray, size: int, weights: NDArray | None = None) -> Any:
    """The matrix that adds each element of a vector to its target."""
    weights = np.ones(len(targets)) if weights is None else weights.astype(float)
    return sparse.csr_array((weights, (targets, np.arange(len(targets)))), (size, len(targets)))
