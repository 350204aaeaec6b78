"""Imports run one way, and the general layers never name an example."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MAY_IMPORT = {
    "declare": set(),
    "data": set(),
    "models": {"declare"},
    "inference": {"declare"},
    "evidence": {"inference", "declare"},
    "case_studies": {"evidence", "inference", "declare", "models", "data"},
    "cli": {"demos", "case_studies", "evidence", "inference", "declare", "models", "data"},
}
EXAMPLES = (
    r"saturn|\babell|pentaquark|light.?bulb|spectral.?line|radiata|pima|eggbox|spike_and_slab"
)


def imported_folders(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            names = [module] if module else [alias.name for alias in node.names]
            assert level or not any(name.startswith("bayeszoo") for name in names), path
            if level > len(package):
                yield from (name.partition(".")[0] for name in names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        assert set(imported_folders(path)) <= MAY_IMPORT[folder] | {folder}, path


def test_the_check_sees_imports():
    assert "inference" in set(imported_folders(ROOT / "evidence" / "api.py"))


@pytest.mark.parametrize("folder", ["inference", "evidence"])
def test_general_layers_name_no_example(folder):
    for path in (ROOT / folder).rglob("*.py"):
        assert not re.search(EXAMPLES, path.read_text(encoding="utf-8"), re.IGNORECASE), path


def test_a_default_fit_does_not_import_arviz_stats():
    """That takes longer than a small fit does."""
    code = """
import sys
import pymc as pm
from bayeszoo.evidence import log_evidence

with pm.Model():
    pm.Normal("y", pm.Normal("x"), observed=[0.3, 1.9])
    print(log_evidence(random_seed=0, progressbar=False).reliable, "arviz_stats" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["True", "False"]


def imported_files(path):
    """The source files that a file imports, inside functions and for types too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                options = (source / alias.name, source)
                files = [y for x in options for y in (x.with_suffix(".py"), x / "__init__.py")]
                yield next(file for file in files if file.exists())


def test_no_import_goes_round_in_a_circle():
    paths = [path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py")]
    graph = {path: set(imported_files(path)) for path in paths}
    assert ROOT / "evidence" / "result.py" in graph[ROOT / "evidence" / "api.py"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the files


def test_every_package_is_installed_and_can_be_read_at_a_glance():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    folders = {path.parent for top in [*MAY_IMPORT, "demos"] for path in (ROOT / top).rglob("*.py")}
    names = {".".join(["bayeszoo", *folder.relative_to(ROOT).parts]) for folder in folders}
    assert names == set(listed["tool"]["setuptools"]["packages"])
    for folder in folders:
        opening = ast.get_docstring(ast.parse((folder / "__init__.py").read_text(encoding="utf-8")))
        assert re.search(r"[Ss]tart\s+at", opening), folder
        for name in re.findall(r"``(\w+\.py|\w+/)``", opening):
            assert (folder / name).exists() or any(folder.glob(f"*/{name}")), (folder, name)
        assert len(list(folder.glob("*.py"))) <= 24, folder
