"""Imports run one way, and the general layers never name an example."""

import ast
import re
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
