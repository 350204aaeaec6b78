"""Run again from a run folder alone, and say whether the results are the same."""

import json
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..data import InputError, sha256_of
from .catalogue import COMPARE
from .editing import edited_study
from .own_models import models_in
from .toolkit import plural, run_study, with_error
from .toolkit.runner import FORMAT_VERSION

_STANDARD_ERRORS, _ROUNDING = 4.0, 1e-6
_MISSING = "is missing."

type Results = dict[str, Any]


@dataclass(frozen=True)
class Verification:
    verdict: Literal["identical", "equal within the error", "different"]
    differences: list[str]
    """What did not come out the same."""
    remarks: list[str]
    """What has changed since the run, which may be why."""


def read_results(folder: str | Path) -> Results:
    """The ``results.json`` of a run folder written by this or any earlier release."""
    path = Path(folder).expanduser() / "results.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no results.json.")
    try:
        results = json.loads(path.read_text(encoding="utf-8"))
        newer = results["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by bayeszoo.") from error
    if newer:
        raise InputError(
            f"{folder} has format version {results['format_version']}, and this bayeszoo reads up "
            f"to {FORMAT_VERSION}. Upgrade bayeszoo."
        )
    needed = {"checksums", "data_copies", "options", "given", "seed", "study", "versions"}
    if {"answer", "headline", "models"} - {*results} or needed - {*results.get("provenance", ())}:
        raise InputError(f"{path} is damaged: it lacks some of its entries.")
    return results


def verify(folder: str | Path, **settings: Any) -> Verification:
    """Run the folder's own code on its own data, with no cached fit, and compare the results.

    The folder is left as it is. ``settings`` are ``say``, ``progressbar`` and ``executor``.
    """
    folder = Path(folder).expanduser().resolve()
    before = read_results(folder)
    if altered := list(_altered(folder, _inputs(before["provenance"]))):
        return Verification("different", altered, ["Nothing was run, since it is not that run."])
    with tempfile.TemporaryDirectory(prefix="bayeszoo-verify-") as scratch:
        after = _rerun(folder, before["provenance"], Path(scratch).resolve(), settings)
    found = compare_results(before, after)
    if edited := list(_altered(folder, before["provenance"]["checksums"].get("outputs", {}))):
        # Large draws are often deleted before a folder is sent, which falsifies nothing.
        gone = [each for each in edited if each.endswith(_MISSING)]
        differences = [each for each in edited if each not in gone] + found.differences
        remarks = (
            [f"{plural(len(gone), 'file')} of the results cannot be checked. {gone[0]}"]
            if gone
            else []
        )
        verdict = "different" if differences else found.verdict
        return Verification(verdict, differences, found.remarks + remarks)
    return found


def _inside(folder: Path, name: str) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder):
        raise InputError(f"results.json names {name!r}, which is outside the run folder.")
    return path


def _inputs(provenance: Results) -> dict[str, str]:
    sums = provenance["checksums"]
    expected = {f"source/{name}": checksum for name, checksum in sums["source"].items()}
    return expected | {copy: sums["data"][name] for name, copy in provenance["data_copies"].items()}


def _altered(folder: Path, expected: Mapping[str, str]) -> Iterator[str]:
    for name, checksum in expected.items():
        if not (path := _inside(folder, name)).is_file():
            yield f"{name} {_MISSING}"
        elif sha256_of(path) != checksum:
            yield f"{name} has changed since the run: its checksum differs."


def _rerun(folder: Path, provenance: Results, scratch: Path, settings: Results) -> Results:
    source = scratch / "source"  # a copy, since the code may write files of its own
    shutil.copytree(folder / "source", source)
    given: Results = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in provenance["given"].items()
    }
    for name, copy in provenance.get("option_files", {}).items():
        given[name] = _inside(folder, copy)
    start = _inside(source, provenance.get("working_folder", "."))
    start.mkdir(parents=True, exist_ok=True)
    is_file = provenance["study"] == COMPARE
    opened = models_in(_inside(source, provenance["file"])) if is_file else edited_study(source)
    with chdir(start), opened as study:
        seed, out = provenance["seed"], scratch / "run"
        return run_study(study, out=out, seed=seed, fresh=True, **settings, **given).results


def compare_results(before: Results, after: Results) -> Verification:
    old, new = before["models"], after["models"]
    remarks = [
        f"{name} was {was}, and is now {now}."
        for name, was in before["provenance"]["versions"].items()
        if (now := after["provenance"]["versions"].get(name)) != was
    ]
    same_code = not remarks and before["provenance"].get("engine") == after["provenance"]["engine"]
    if not remarks and not same_code:
        remarks.append("bayeszoo's own code has changed, though its version number has not.")
    differences = [
        f"The data in {name} are not those that the run read."
        for name, checksum in after["provenance"]["checksums"]["data"].items()
        if before["provenance"]["checksums"]["data"].get(name, checksum) != checksum
    ]
    exact = old.keys() == new.keys()
    for name in (name for name in old if name in new):
        a, b = old[name], new[name]
        exact &= all(a[key] == b[key] for key in ("log_z", "se", "reliable"))
        if not _agree(a["log_z"], b["log_z"], a["se"], b["se"]):
            differences.append(f"The log Z of {name!r} was {_shown(a)}, and is now {_shown(b)}.")
        if same_code and a.get("checksum") != b["checksum"] and a["log_z"] != b["log_z"]:
            differences.append(
                f"{name!r} is not the model that ran, or not on the same data. Look for unseeded "
                "random numbers, or a file that is read from outside the run folder."
            )
    # With every evidence the same, a search would have taken the same path.
    repeated = same_code and all(old[x]["log_z"] == new[x]["log_z"] for x in old if x in new)
    for name in sorted(old.keys() ^ new.keys()):
        sentence = f"{name!r} was fitted only in the {'run' if name in old else 'rerun'}."
        (differences if repeated else remarks).append(sentence)
    unjudged: list[str] = []
    differences += _changed("answer", before["answer"], after["answer"], unjudged)
    if unjudged:
        moved = "; ".join(unjudged[:5]) + (f"; and {len(unjudged) - 5} more" * (len(unjudged) > 5))
        # The same draws give the same summaries, so then a change is no Monte Carlo error.
        if repeated:
            differences.append(f"The fits are the same, and yet the answer is not: {moved}.")
        else:
            remarks.append(f"These state no error, so they are not judged: {moved}.")
    if before["headline"] != after["headline"]:
        sentence = f"The headline was {before['headline']!r}, and is now {after['headline']!r}."
        unmoved = repeated and before["answer"] == after["answer"]
        (differences if unmoved else remarks).append(sentence)
    if repeated and before["answer"] == after["answer"]:
        differences += [
            f"The rerun gives a warning that results.json lacks: {warning}"
            for warning in after["warnings"]
            if warning not in before.get("warnings", ())
        ]
    if before["provenance"]["study"] == COMPARE:
        read = after["provenance"]["checksums"]["source"].values()
        remarks += [
            f"The rerun did not read source/{name}. If the code names the original by its full "
            "path, this folder cannot be verified without it."
            for name, checksum in before["provenance"]["checksums"]["source"].items()
            if checksum not in read
        ]
    if differences:
        return Verification("different", differences, remarks)
    identical = exact and before["answer"] == after["answer"]
    return Verification("identical" if identical else "equal within the error", [], remarks)


def _shown(fit: Results) -> str:
    return with_error(*(math.nan if fit[key] is None else fit[key] for key in ("log_z", "se")))


def _agree(a: float | None, b: float | None, *errors: float | None) -> bool:
    if a is None or b is None:
        return a == b
    error = math.hypot(*(each or 0.0 for each in errors))
    return abs(a - b) <= _STANDARD_ERRORS * error + _ROUNDING * max(abs(a), abs(b))


def _changed(place: str, a: Any, b: Any, unjudged: list[str], error: Any = None) -> list[str]:
    """Where two answers differ. Words and counts must match, and numbers within their errors."""
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return [
            sentence
            for key in a
            for sentence in _changed(f"{place}.{key}", a[key], b.get(key), unjudged, _error(a, key))
        ]
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        errors = error if isinstance(error, list) and len(error) == len(a) else [None] * len(a)
        return [
            sentence
            for i, (x, y, each) in enumerate(zip(a, b, errors, strict=True))
            for sentence in _changed(f"{place}[{i}]", x, y, unjudged, each)
        ]
    if isinstance(a, float) and isinstance(b, float):
        if _agree(a, b, *([error, error] if isinstance(error, float) else [])):
            return []
        if not isinstance(error, float):
            unjudged.append(f"{place} from {a:.6g} to {b:.6g}")
            return []
    return [] if a == b else [f"{place} was {str(a)[:80]}, and is now {str(b)[:80]}."]


def _error(answer: Mapping[str, Any], key: str) -> Any:
    """The Monte Carlo error of an entry. A posterior summary's is taken as a tenth of its sd."""
    if key.endswith("log_bf"):
        return answer.get(key.removesuffix("log_bf") + "se")
    sd = answer.get(f"{key}_sd", answer.get(f"{key.removesuffix('s')}_sds"))
    if isinstance(sd, list):
        return [each / 10 if isinstance(each, float) else None for each in sd]
    return sd / 10 if isinstance(sd, float) else None
