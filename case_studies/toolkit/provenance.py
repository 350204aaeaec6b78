"""What it takes to repeat a run: its command, versions, data and source."""

import inspect
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType
from typing import Any

from ...data import sha256_of
from ..catalogue import Study
from .fingerprint import versions
from .options import flag
from .run import Run

_SOURCE_PACKAGES = ("bayeszoo.models", "bayeszoo.case_studies")


def record_provenance(
    study: Study, given: Mapping[str, Any], options: Any, run: Run
) -> dict[str, Any]:
    """Copy the study's source into the folder, and describe the run for results.json."""
    sources = {}
    for module in _own_modules(study.script, {}).values():
        path = Path(str(module.__file__))
        name = f"{path.parent.name}/{path.name}"
        copy = run.folder.draft / "source" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        sources[name] = sha256_of(shutil.copyfile(path, copy))
    return {
        "study": study.name,
        "command": command_line(study.name, {**given, "seed": run.seed}),
        "options": asdict(options),
        "seed": run.seed,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions(),
        "checksums": {
            "data": {file["name"]: file["sha256"] for file in run.data_files},
            "source": dict(sorted(sources.items())),
        },
        "data_copies": {file["name"]: file["copy"] for file in run.data_files if "copy" in file},
    }


def command_line(study: str, options: Mapping[str, Any]) -> str:
    words = ["bayeszoo", "run", study]
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            values = value if isinstance(value, tuple | list) else [value]
            words += [flag(name), *map(_as_typed, values)]
    return shlex.join(words)


def _as_typed(value: Any) -> str:
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)


def _own_modules(module: ModuleType, found: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """The script, and the model files and study helpers that it draws on."""
    found[module.__name__] = module
    for value in vars(module).values():
        origin = inspect.getmodule(value)
        if origin and origin.__package__ in _SOURCE_PACKAGES and origin.__name__ not in found:
            _own_modules(origin, found)
    return found
