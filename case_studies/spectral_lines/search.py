"""Search the number of lines, the line shape and the background for the highest evidence.

The three interact: a wrong background or shape is patched with spurious lines. Fitting every
combination would spend most of its time on hopeless ones, so the search climbs. It ends when no
single change improves on the best model, each close rival has been tried with a line fewer and, if
that could matter, a line more, and the winner's ladder runs from no lines to a clear fall.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from ...models.backgrounds import DEGREES, Background
from ...models.spectral_lines import Shape
from ..toolkit import plural

CLOSE = 10.0
"""A rival this near in log evidence may only be paying for a line or two that it does not need."""
CLEAR_FALL = np.log(10)
NEGLIGIBLE = np.log(0.01)


@dataclass(frozen=True)
class Candidate:
    count: int
    shape: Shape
    background: Background


@dataclass
class LineSearch:
    """Counts, shapes and backgrounds have equal prior probabilities."""

    shapes: Sequence[Shape]
    backgrounds: Sequence[Background]
    max_count: int
    log_z: dict[Candidate, float] = field(default_factory=dict)

    def explore(self, log_evidence_of: Callable[[Candidate], float], first_count: int) -> None:
        def fit(candidates: list[Candidate]) -> None:
            for candidate in self._unfitted(candidates):
                self.log_z[candidate] = log_evidence_of(candidate)

        start = Candidate(min(first_count, self.max_count), self.shapes[0], self.backgrounds[0])
        fit(self._other_backgrounds(start))
        while pending := next(filter(None, map(self._unfitted, self._next_steps())), None):
            fit(pending)

    @property
    def best(self) -> Candidate:
        return max(self.log_z, key=self.log_z.__getitem__)

    @property
    def winner(self) -> Candidate:
        """The best model among those with the most probable number of lines."""
        count = self.count_probabilities().argmax()
        return max((c for c in self.log_z if c.count == count), key=self.log_z.__getitem__)

    def ladder(self) -> list[Candidate]:
        """The fitted models that differ from the winner only in their number of lines.

        One whose fit failed is at minus infinity, which is no sign of a fall, and is left out.
        """
        rungs = (self._with_count(self.winner, count) for count in range(self.max_count + 1))
        return [rung for rung in rungs if self.log_z.get(rung, -np.inf) > -np.inf]

    def turned_down(self) -> bool:
        top, last = self.winner, self.ladder()[-1]
        return last.count > top.count and self.log_z[last] < self.log_z[top] - CLEAR_FALL

    def is_hopeless(self, candidate: Candidate, se: float) -> bool:
        """Whether the answer stands even if this fit is unreliable. One with more lines than the
        winner is never hopeless, since a fit that misses a mode understates its evidence."""
        behind = self.log_z[self.winner] - self.log_z[candidate]
        return behind > CLOSE + 4 * se and candidate.count <= self.winner.count

    def probabilities(self) -> dict[Candidate, float]:
        # The model with no lines is fitted once, and stands for every shape.
        weights = [np.log(len(self.shapes)) if c.count == 0 else 0.0 for c in self.log_z]
        return dict(
            zip(self.log_z, softmax(np.add(list(self.log_z.values()), weights)), strict=True)
        )

    def count_probabilities(self) -> np.ndarray:
        """P(M | data) for M = 0, 1, ..., summed over shapes and backgrounds."""
        probabilities = self.probabilities()
        return np.bincount([c.count for c in probabilities], list(probabilities.values()))

    def name(self, candidate: Candidate) -> str:
        """Only what is being chosen is named: "2 lines", or "2 lines, voigt, linear"."""
        parts = [plural(candidate.count, "line")]
        parts += [candidate.shape] if len(self.shapes) > 1 and candidate.count else []
        parts += [candidate.background] if len(self.backgrounds) > 1 else []
        return ", ".join(parts)

    def _next_steps(self) -> Iterator[list[Candidate]]:
        """Groups of models that the search must have fitted before it ends, most urgent first."""
        best = self.best
        # Settle the shape and background before adding a line that would only patch them.
        yield self._other_shapes(best)
        yield [c for c in self._other_backgrounds(best) if not self._needlessly_flexible(c, best)]
        yield [self._with_count(best, best.count - 1)]
        yield [self._with_count(best, best.count + 1)]
        one_more = self.log_z.get(self._with_count(best, best.count + 1), self.log_z[best])
        spare_line = one_more - self.log_z[best]
        for rival, log_z in sorted(self.log_z.items(), key=lambda item: -item[1]):
            if log_z > self.log_z[best] - CLOSE:
                yield [self._with_count(rival, rival.count - 1)]
            # Fits with a spare line are the slow ones, so a rival gets one only if it could matter.
            behind = self.log_z[best] - log_z
            same_ladder = rival == self._with_count(best, rival.count)
            if behind < CLEAR_FALL and (same_ladder or spare_line - behind > NEGLIGIBLE):
                yield [self._with_count(rival, rival.count + 1)]
        winner = self.winner
        yield [self._with_count(winner, count) for count in range(winner.count + 2)]

    def _needlessly_flexible(self, rival: Candidate, best: Candidate) -> bool:
        """Whether a richer background lost with fewer lines, when the fit was nearly as good."""
        if DEGREES[rival.background] <= DEGREES[best.background]:
            return False
        pairs = ([self._with_count(c, count) for c in (rival, best)] for count in range(best.count))
        return any(
            self.log_z[theirs] < self.log_z[ours] and self.log_z[ours] > self.log_z[best] - CLOSE
            for theirs, ours in pairs
            if theirs in self.log_z and ours in self.log_z
        )

    def _other_backgrounds(self, candidate: Candidate) -> list[Candidate]:
        return [replace(candidate, background=kind) for kind in self.backgrounds]

    def _other_shapes(self, candidate: Candidate) -> list[Candidate]:
        return [self._with_count(replace(candidate, shape=s), candidate.count) for s in self.shapes]

    def _with_count(self, candidate: Candidate, count: int) -> Candidate:
        return replace(candidate, count=count, shape=candidate.shape if count else self.shapes[0])

    def _unfitted(self, candidates: list[Candidate]) -> list[Candidate]:
        distinct = dict.fromkeys(candidates)
        return [c for c in distinct if 0 <= c.count <= self.max_count and c not in self.log_z]
