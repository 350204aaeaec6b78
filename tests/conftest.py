import os
from pathlib import Path

import pytest
from hypothesis import settings

# The same examples on every run, and no deadline for a busy machine to miss.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def data_file():
    """A function from the name of a public data file to its path. Tests never download."""

    def find(name: str) -> Path:
        folder = os.environ.get("BAYESZOO_DATA")
        if not folder:
            pytest.skip(f"needs {name}: set BAYESZOO_DATA to a folder that holds it")
        path = Path(folder) / name
        if not path.is_file():
            pytest.skip(f"needs {name}, which is not in BAYESZOO_DATA ({folder})")
        return path

    return find


@pytest.fixture
def whole_model(monkeypatch):
    """No effects are integrated out, so that the samplers meet the whole model."""
    monkeypatch.setattr("bayeszoo.inference.structure.reduction.reductions", lambda model: ())


@pytest.fixture(params=["structure", "whole model"])
def either_way(request):
    if request.param == "whole model":
        request.getfixturevalue("whole_model")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of fits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BAYESZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
