"""Each demo makes its point: called directly, and live in a browser."""

import importlib
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from bayeszoo.cli import demo_command, main
from bayeszoo.demos import DEMOS

pytest.importorskip("marimo", reason="needs the demos extra")
pytest.importorskip("anywidget", reason="needs the demos extra")

from bayeszoo.demos.lesson import draw, quick_evidence
from bayeszoo.evidence import log_evidence

PATIENCE = 240  # seconds, for a first load that has to compile on a busy machine
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


def number(text, before):
    return float(re.search(rf"{before} (-?\d+\.?\d*)", text)[1])


def occam(first, wide):
    assert number(wide, "best fit is") == number(first, "best fit is")
    # Once the prior is wide, each of three coefficients costs the log of its width.
    at_100 = number(finding("occam", width=100), "log evidence is")
    assert at_100 - number(wide, "log evidence is") == pytest.approx(3 * np.log(10), abs=0.02)
    assert number(first, "log evidence is") > at_100
    for text in (first, wide):
        assert number(text, "gives") == pytest.approx(number(text, "log evidence is"), abs=0.011)


def gibbs(first, long):
    assert "Step 10000 drew y" in long
    assert number(long, "marginal is") < 0.08 < 0.5 < number(first, "marginal is")


def em(first, sparse):
    assert number(sparse, "information is") > number(first, "information is")
    for text in (first, sparse):
        rate, distance = number(text, "information is") / 100, 1 - 0.8 / number(text, "towards")
        assert number(text, "needs") == pytest.approx(np.log(1e-3 / distance) / np.log(rate), abs=2)


def lines(first, noisy):
    assert number(first, "for two is") > 1
    assert number(noisy, "for two is") < 0
    assert "for one line" in noisy


def bumps(first, real):
    assert number(first, "bump is") > 3
    assert number(first, "factor is") < 1
    assert number(real, "factor is") > 10


def estimators(first, needle):
    assert first.endswith("none.")
    assert all(name in needle for name in ("Laplace", "Savage-Dickey", "tempering", "nested"))


def deconvolution(first, late):
    assert number(late, "Richardson-Lucy is") > 1.3 * number(first, "Richardson-Lucy is")
    assert 1 < number(first, "at iteration") < 3000
    assert 0.003 < number(first, "alpha =") < 0.3
    assert number(first, "entropy is") < number(late, "Richardson-Lucy is")


DROPPED_AT = (-60, 30)


def lensing(first, moved):
    for text, place in ((first, (30, -30)), (moved, DROPPED_AT)):
        assert f"The mass is at {place}" in text
        found = np.array(re.findall(r"(-?[\d.]+) ± ([\d.]+)", text), float)
        assert (np.abs(found[:, 0] - [*place, 1200]) < 4 * found[:, 1]).all()
        assert found[0, 1] < 5


# The control to drag or move to its end, and what must hold of the findings before and after.
STORIES = {
    "occam": ("width", occam),
    "gibbs": ("steps", gibbs),
    "em": ("unseen", em),
    "lines": ("noise", lines),
    "bumps": ("signal", bumps),
    "estimators": ("shape", estimators),
    "deconvolution": ("iterations", deconvolution),
    "lensing": ("place", lensing),
}


def notebook(name):
    return importlib.import_module(f"bayeszoo.demos.{name}")


def finding(name, **changed):
    return draw(notebook(name).experiment, notebook(name).LESSON.defaults | changed).finding


@pytest.mark.parametrize("name", DEMOS)
def test_each_lesson_is_complete(name):
    lesson = notebook(name).LESSON
    assert 2 <= len(lesson.exercises) <= 3
    assert lesson.open().value == {name: lesson.defaults[name] for name in lesson.controls}
    assert all(each.default in each.values for each in lesson.inputs.values())


def test_smaller_error_bars_raise_the_degree():
    degrees = [number(finding("occam", divisor=each), "chooses degree") for each in (1, 2, 3)]
    assert 2 == degrees[0] < degrees[1] < degrees[2]


@pytest.mark.parametrize("separation", [0, 0.5])
def test_the_quick_evidence_agrees_with_the_full_one(separation):
    lines = notebook("lines")
    truth = lines.SimulatedSpectrum((-separation / 2, separation / 2), (6, 5), 1, 2, 0.5)
    y = truth.draw(lines.X, np.random.default_rng(0))
    model = lines.spectral_lines(lines.X, y, 2, width=1, noise="given", sigma=np.full(y.size, 0.5))
    quick, full = quick_evidence(model), log_evidence(model, random_seed=2, progressbar=False)
    assert quick.reliable and quick.se < 0.15
    assert abs(quick.log_z - full.log_z) < 4 * np.hypot(quick.se, full.se)


@pytest.mark.slowest
@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "method"),
    [
        ("a shoulder", "Laplace"),
        ("far from zero", "textbook Savage-Dickey"),
        ("a spike on top", "textbook tempering"),
    ],
)
def test_each_shape_breaks_its_estimator(shape, method):
    assert f"{method} (" in finding("estimators", shape=shape)


@pytest.mark.slowest
@pytest.mark.slow
def test_a_stronger_prior_than_the_evidence_picks_has_less_error():
    picked = number(finding("deconvolution"), "alpha =")
    errors = [number(finding("deconvolution", alpha=x), "entropy is") for x in (picked, 0.1)]
    assert errors[1] < errors[0]


def test_the_command_lists_the_demos_without_heavy_imports():
    code = "import sys; from bayeszoo.cli import main; main(['demo']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(DEMOS) <= set(words)
    assert not {"pymc", "marimo"} & set(words)


def test_the_command_explains_what_is_wrong(tmp_path, monkeypatch, capsys):
    (tmp_path / "em.html").write_text("mine")
    assert main(["demo", "em", "--export", str(tmp_path)]) == main(["demo", "razor"]) == 1
    monkeypatch.setattr(demo_command, "find_spec", lambda name: None)
    assert main(["demo", "em"]) == 1
    errors = capsys.readouterr().err
    for message in ("already exists", "Choose from: occam", "pip install 'bayeszoo[demos]'"):
        assert message in errors
    assert (tmp_path / "em.html").read_text() == "mine"


def test_editing_works_on_a_copy_and_keeps_earlier_work(tmp_path, monkeypatch):
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo_command, "sys", fake := SimpleNamespace(path=[]))
    monkeypatch.setattr(
        demo_command.runpy, "run_module", lambda *_, **__: commands.append(fake.argv)
    )
    main(["demo", "em", "--edit"])
    assert "LESSON" in (tmp_path / "em_demo.py").read_text()
    (tmp_path / "em_demo.py").write_text("mine")
    main(["demo", "em", "--edit"])
    assert (tmp_path / "em_demo.py").read_text() == "mine"
    assert all("em_demo.py" in each for each in commands)


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(1000 * PATIENCE)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
        yield page
        browser.close()


@contextmanager
def served(name, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "bayeszoo.cli",
        "demo",
        name,
        "--headless",
        "--port",
        str(port),
    ]
    server = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + PATIENCE
        while not listening(port):
            assert server.poll() is None and time.monotonic() < deadline, "it did not start"
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def drag_the_mass(page):
    """Before the mass is let go, the galaxies on screen have the shapes that the model will fit."""
    demo, sky = notebook("lensing"), page.locator("svg.sky")
    page.locator(".sky .mass").hover()
    page.mouse.down()
    box = sky.bounding_box()
    across, down = 0.5 + np.multiply(DROPPED_AT, [1, -1]) / (2 * demo.HALF_WIDTH)
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=4)
    drawn = sky.locator("ellipse").evaluate_all(
        "all => all.map(e => [e.rx.baseVal.value, e.ry.baseVal.value, "
        "e.transform.baseVal[1].angle])"
    )
    major, minor, degrees = np.transpose(drawn)
    shown = (major - minor) / (major + minor) * np.exp(2j * np.radians(degrees))
    x, y, *own = demo.unlensed(0.1)
    e1, e2 = own + demo.shear(x - DROPPED_AT[0], y - DROPPED_AT[1], 1200)
    # The page's table has a row for each arcsecond.
    np.testing.assert_allclose(shown, e1 + 1j * e2, atol=0.03)
    page.mouse.up()


def move_to_the_end(page, name, static=False):
    """Move the story's control as a user would, and return the findings before and after."""
    key, controls = STORIES[name][0], notebook(name).LESSON.controls
    result = page.locator("#result")
    before, picture = result.inner_text(), result.locator("img").get_attribute("src")
    if key == "place":
        drag_the_mass(page)
    elif not static and isinstance(controls[key].default, str):
        page.get_by_role("radio").last.click()
    else:
        page.get_by_role("slider").nth(list(controls).index(key)).press("End")
    page.locator("#result", has_not_text=before.strip()).wait_for()
    assert result.locator("img").get_attribute("src") != picture
    assert result.locator("img").evaluate("img => img.decode().then(() => img.naturalWidth)") > 0
    return before.strip(), result.inner_text().strip()


@pytest.mark.browser
@pytest.mark.parametrize("name", DEMOS)
def test_the_live_demo_answers_its_control(name, page, tmp_path):
    with served(name, tmp_path) as address:
        page.goto(address)
        before, after = move_to_the_end(page, name)
        page.get_by_role("heading", name="Exercises").wait_for()
        page.screenshot(path=tmp_path / f"{name}.png")
    STORIES[name][1](before, after)


@pytest.mark.browser
@pytest.mark.parametrize(
    "name",
    [each if each == "gibbs" else pytest.param(each, marks=pytest.mark.slow) for each in DEMOS],
)
def test_the_static_page_answers_its_control_offline(name, page, tmp_path):
    assert main(["demo", name, "--export", str(tmp_path)]) == 0
    page.context.set_offline(True)
    page.goto((tmp_path / f"{name}.html").as_uri())
    STORIES[name][1](*move_to_the_end(page, name, static=True))
    page.screenshot(path=tmp_path / f"{name}.png")
