"""Choose one of a file's sheets, one of its tables, or one of the scans in a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from .errors import InputError


@dataclass(frozen=True)
class Choice:
    """What is left of ``--sheet``, which takes one step for each doubt: "Monday:2"."""

    steps: tuple[str, ...] = ()
    taken: str = ""

    @classmethod
    def of(cls, sheet: str | None) -> "Choice":
        return cls(() if sheet is None else tuple(step.strip() for step in str(sheet).split(":")))

    def after_step(self) -> "Choice":
        return Choice(self.steps[1:], f"{self.taken}{self.steps[0]}:") if self.steps else self

    def among(self, parts: Sequence[str], finding: str, *, can_pool: bool = True) -> list[int]:
        """The places of the chosen ones of ``parts``, which are their descriptions."""
        step = self.steps[0].casefold() if self.steps else ""
        if step == "all" and can_pool:
            return [*range(len(parts))]
        if step.isdecimal() and 1 <= int(step) <= len(parts):
            return [int(step) - 1]
        listing = [f"{self.taken}{n} ({part})" for n, part in enumerate(parts, 1)]
        if len(listing) > 8:
            listing[6:-1] = ["..."]
        pooling = f" If they are one set of data, give --sheet {self.taken}all." * can_pool
        raise InputError(f"{finding}. Choose with --sheet from: {', '.join(listing)}.{pooling}")

    def require_spent(self, origin: str) -> None:
        if unmet := [step for step in self.steps if step.casefold() not in ("1", "all")]:
            raise InputError(f"{origin} has no sheet, table or scan {unmet[0]!r}: it holds one.")
