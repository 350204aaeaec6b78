"""A ``scan`` over a batch: Python steps through time, and each step acts on all the points."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.scan.op import Scan

from .elementwise import widest
from .fallback import is_array
from .rules import Site, to_common_batch

_SHORT_LOOP = 32


class BatchedScan:
    """Called with the node's inputs and, last, an array as long as the batch."""

    def __init__(self, site: Site, program_of: Callable[..., Any]) -> None:
        op, info = site.node.op, site.node.op.info
        self.steps = int(site.fixed[0])
        self.reads = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
        self.writes = [*info.mit_mot_out_slices]
        self.writes += [(0,)] * (len(self.reads) - len(self.writes))
        self.edges = np.cumsum(
            [1, info.n_seqs, len(self.reads), info.n_untraced_sit_sot, info.n_nit_sot]
        )
        self.collected = info.n_nit_sot
        self.types = [widest(y.type.dtype) for y in site.node.outputs[: len(self.reads)]]
        inner = op.fgraph.unfreeze()
        symbols, outputs = inner.inputs, inner.outputs
        stepped = len(symbols) - info.n_non_seqs
        constants = zip(symbols[stepped:], site.fixed[self.edges[-1] :], strict=True)
        self.data = {symbol: value for symbol, value in constants if value is not None}
        # A short loop's counter may set shapes, so each step of it gets a plan of its own.
        self.counters = {
            symbol: value
            for symbol, value in zip(symbols, site.fixed[1 : self.edges[1]], strict=False)
            if value is not None and value.dtype.kind == "i" and self.steps <= _SHORT_LOOP
        }
        self.passed = [is_array(x) and x not in self.data | self.counters for x in symbols]
        inputs = [x for x, passed in zip(symbols, self.passed, strict=True) if passed]
        self.program = program_of(inputs, [y for y in outputs if is_array(y)])
        self.plans: dict[int, Any] = {}

    @staticmethod
    def applies(site: Site) -> bool:
        op = site.node.op
        return isinstance(op, Scan) and not op.info.as_while and bool(site.fixed[0])

    def __call__(self, *values: Any) -> list[Any]:
        size = len(values[-1])
        parts = [list(values[a:b]) for a, b in zip(self.edges, [*self.edges[1:], -1], strict=True)]
        sequences, initial, carried, _, constants = parts
        rng = next((x for x in values if isinstance(x, np.random.Generator)), None)
        buffers = [
            np.array(np.broadcast_to(x, (*x.shape[:-1], size)), dtype, order="C")
            for x, dtype in zip(initial, self.types, strict=True)
        ]
        origins = [-min(taps) for taps in self.reads]
        collected: list[list[NDArray]] = [[] for _ in range(self.collected)]
        for t in range(self.steps):
            past = [
                buffer[origin + t + tap]
                for buffer, origin, taps in zip(buffers, origins, self.reads, strict=True)
                for tap in taps
            ]
            inner = [*(x[t] for x in sequences), *past, *carried, *constants]
            inner = [x for x, passed in zip(inner, self.passed, strict=True) if passed]
            kind = t if self.counters else 0
            if kind not in self.plans:
                counters = {symbol: value[t] for symbol, value in self.counters.items()}
                self.plans[kind] = self.program.plan(self.data | counters, inner)
            # Copied, since a result may be a view of a row that is about to be overwritten.
            results = iter([y.copy() for y in self.plans[kind].unchunked(inner, size, rng)])
            for buffer, origin, taps in zip(buffers, origins, self.writes, strict=True):
                for tap in taps:
                    buffer[origin + t + tap] = next(results)
            for rows in collected:
                rows.append(next(results))
            carried = [next(results) if isinstance(x, np.ndarray) else x for x in carried]
        return [*buffers, *(np.stack(to_common_batch(*rows)) for rows in collected), *carried]
