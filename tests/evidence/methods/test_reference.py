"""The default evidence against answers that share no code with it."""

import numpy as np
import pytest
from bayeszoo.evidence import EvidenceError, bayes_factor, log_evidence
from checks import assert_right
from reference import published, traps
from reference.hard import HARD
from reference.kinds import KINDS
from reference.suite import SUITE

pytestmark = pytest.mark.usefixtures("either_way")
SLOW_KINDS = {"local_level", "horseshoe", "gaussian_process", "periodic"}


@pytest.mark.parametrize("name", SUITE)
def test_suite(name):
    model, truth = SUITE[name]()
    assert_right(log_evidence(model, random_seed=1), truth)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW_KINDS)) for x in KINDS]
)
def test_other_kinds(name):
    model, truth = KINDS[name]()
    assert_right(log_evidence(model, random_seed=1), truth, slack=1e-3)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x == "rotated_counts")) for x in HARD]
)
def test_problems_that_defeat_a_plain_sampler(name):
    model, truth = HARD[name]()
    assert_right(log_evidence(model, random_seed=1), truth)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("trap", traps.ANSWERS)
def test_traps(trap):
    model, truth = trap()
    fit = log_evidence(model, random_seed=1)
    assert_right(fit, truth)
    assert {x.name for x in model.free_RVs} <= set(fit.idata.posterior)


@pytest.mark.parametrize("method", ["auto", "laplace", "nested"])
@pytest.mark.parametrize("trap", traps.REFUSALS)
def test_refusals_name_the_variable(trap, method):
    with pytest.raises(EvidenceError, match=f"'{traps.REFUSALS[trap]}'"):
        log_evidence(trap(), method)


def test_radiata(data_file):
    path = data_file("radiata_friel_wyse.txt")
    models = [published.radiata(path, adjusted)[0] for adjusted in (True, False)]
    assert_right(bayes_factor(*models, random_seed=1), np.log(4553.65))


def test_pima(data_file):
    model, truth = published.pima([data_file(f"pima_{part}.csv") for part in ("tr", "te")])
    assert_right(log_evidence(model, random_seed=1), truth, slack=0.006)


def test_a_shared_improper_prior_cancels():
    factor = bayes_factor(published.sleep(True)[0], published.sleep(False)[0], random_seed=1)
    assert_right(factor, np.log(17.25888))
