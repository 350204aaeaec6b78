"""Every function checks its own results against PyTensor, and work that met a wrong one is redone.

A function checks its first call and then ever fewer, so the points range from the prior to the
posterior, and the results compared are the very ones that it returns.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .reference import Reference
from .rounding import rounding_errors

_CHECKED_CALLS = frozenset(32**k for k in range(7))
_LIGHT = 1e4  # below this cost a whole fit takes only a hundred times as long as checking one point
_CALL_COST = 1e5  # of a compiled PyTensor function, in passes over elements

_can_redo: ContextVar[bool] = ContextVar("can redo", default=False)
_distrust: ContextVar[str | None] = ContextVar("distrust", default=None)


class MismatchError(RuntimeError):
    """The batch evaluator gave a result that PyTensor does not."""


def distrust() -> str | None:
    """Why the work in hand is on the slow path, if it is."""
    return _distrust.get()


def checked[**P, R](work: Callable[P, R]) -> Callable[P, R]:
    """If the evaluator proves wrong during ``work``, do all of it again through PyTensor."""

    @wraps(work)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        with _setting(_can_redo, True):
            try:
                return work(*arguments, **options)
            except MismatchError as error:
                reason = _announced(error)
            with _setting(_distrust, reason):
                return work(*arguments, **options)

    return call


@contextmanager
def _setting[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _announced(error: MismatchError) -> str:
    reason = f"{error} PyTensor is used in its place, one point at a time, which is slower."
    warnings.warn(reason, RuntimeWarning, stacklevel=3)
    return reason


class CheckedFunction:
    """A program with its data. Takes and returns arrays whose last axis runs over the points."""

    def __init__(self, program: Any, planned: Any) -> None:
        self._program, self._planned = program, planned
        self._calls = {"lone": 0, "batch": 0}
        self._evaluations = 0
        self._fault: str | None = None
        self._slow = bool(distrust())
        self._checkable = bool(program.outputs) and not (program.streams or planned.ragged)

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self._program, self._planned)

    @cached_property
    def _through_pytensor(self) -> Any:
        return self._program.point_by_point(self._planned.fixed, self._planned.cost + _CALL_COST)

    @property
    def cost(self) -> float:
        """The work for one point, roughly in passes over elements."""
        return self._planned.cost + _CALL_COST * self._slow

    @property
    def extra_evaluations(self) -> int:
        """Those spent on checks."""
        return self._evaluations + self._reference.evaluations

    def __call__(
        self, *inputs: NDArray, rng: np.random.Generator | None = None, size: int | None = None
    ) -> list[NDArray]:
        """Evaluate a batch. ``size`` is needed only where there are no inputs to tell it."""
        if self._slow or distrust():
            self._slow = True
            return self._through_pytensor(*inputs, rng=rng, size=size)
        if self._fault:
            raise MismatchError(self._fault)
        outputs = self._planned(*inputs, rng=rng, size=size)
        if self._checkable:
            kind = "lone" if self._planned.lone_points and outputs[0].shape[-1] == 1 else "batch"
            calls = self._calls[kind] = self._calls[kind] + 1
            try:
                if calls in _CHECKED_CALLS:
                    self._compare(inputs, outputs)
            except MismatchError as error:
                # With nothing returned yet there is nothing to redo.
                if _can_redo.get() or sum(self._calls.values()) > 1:
                    raise
                self._slow = bool(_announced(error))
                return self(*inputs, rng=rng, size=size)
        return outputs

    def check(self, *inputs: NDArray) -> None:
        """Compare some of these points, in each way that the function has run."""
        for kind, part in (("batch", slice(None)), ("lone", slice(1))):
            if self._calls[kind] and not self._slow:
                given = [x[..., part] for x in inputs]
                outputs = self._planned(*given, size=None if given else 1)
                self._evaluations += outputs[0].shape[-1]
                self._compare(given, outputs)

    def _compare(self, inputs: Sequence[NDArray], outputs: list[NDArray]) -> None:
        # Far out in a prior both sides may overflow, which shows nothing.
        finite = np.logical_and.reduce(
            [np.isfinite(y).all(axis=tuple(range(y.ndim - 1))) for y in outputs]
        )
        chosen = [int(finite.argmax()), len(finite) - 1, int(finite.argmin())]
        for i in dict.fromkeys(chosen[: 1 if self.cost < _LIGHT else 3]):
            point, found = (
                [x[..., min(i, x.shape[-1] - 1)] for x in xs] for xs in (inputs, outputs)
            )
            if difference := self._reference.disagreement(point, found):
                self._fault = (
                    f"bayeszoo's fast evaluator disagrees with PyTensor on this model, giving "
                    f"{difference}. Please report this."
                )
                raise MismatchError(self._fault)

    def rounding_errors(self, *inputs: NDArray, largest: float = np.inf) -> list[NDArray]:
        """Roughly the error of each output at each point, from the limits of 64-bit arithmetic."""
        self._evaluations += 2 * max((x.shape[-1] for x in inputs), default=1)
        with np.errstate(all="ignore"):
            return rounding_errors(self._program, self._planned, inputs, largest)
