import numpy as np
import pytest
from bayeszoo.case_studies.light_bulbs.checks import check_lifetimes
from bayeszoo.case_studies.toolkit import run_study
from bayeszoo.data import InputError, read_table
from bayeszoo.data.lifetimes import Records, read_records
from bayeszoo.inference import em
from bayeszoo.models.light_bulbs import Lifetimes, light_bulbs
from bayeszoo.models.light_bulbs_simulator import two_experiments
from scipy import special, stats

# Maximum likelihood, to the digits published with the data.
PUBLISHED = {
    "turbine_wheels.csv": {
        "exponential": {"theta": 79.9322},
        "Weibull": {"shape": 2.17578, "scale": 46.7772},
        "lognormal": {"mu": 3.69991, "sigma": 0.71989},
    },
    "genfan.csv": {
        "exponential": {"theta": 28703.3},
        "Weibull": {"shape": 1.05845, "scale": 26296.8},
        "lognormal": {"mu": 10.14324, "sigma": 1.67959},
    },
}


def records_of(tmp_path, text, **options):
    (tmp_path / "units.csv").write_text(text)
    return read_records(read_table(tmp_path / "units.csv"), **options)


def test_the_built_in_run_matches_direct_integration(tmp_path):
    results = run_study("light-bulbs", out=tmp_path / "run").results
    times, failed = two_experiments()
    theta = np.linspace(1, 6, 500_001)
    log_likelihood = -times.size * np.log(theta) - times.sum() / theta
    log_likelihood += stats.binom.logpmf(failed, 100, -np.expm1(-1 / theta))
    log_z = special.logsumexp(log_likelihood + stats.lognorm.logpdf(theta, 2), b=1e-5)
    answer, fit = results["answer"], results["models"]["exponential"]
    assert answer["theta_em"] == pytest.approx(theta[log_likelihood.argmax()], abs=1e-5)
    assert answer["theta_mle"] == pytest.approx(answer["theta_em"], rel=1e-5)
    assert abs(fit["log_z"] - log_z) < 4 * fit["se"]
    assert answer["fits_data"]
    assert not results["warnings"]


@pytest.mark.parametrize("name", PUBLISHED)
def test_em_gives_the_published_estimates(name, data_file):
    records = read_records(read_table(data_file(name)))[0]
    for family, expected in PUBLISHED[name].items():
        model = light_bulbs(
            Lifetimes(records.failures, *records.intervals()), family, np.median(records.times)
        )
        assert em(model, starts=1).estimate == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_unit_of_time_changes_no_probability(tmp_path, data_file):
    hours = np.loadtxt(data_file("genfan.csv"), delimiter=",", skiprows=1)[:, 1:]
    np.savetxt(tmp_path / "seconds.txt", hours * [3600, 1])
    named = run_study("light-bulbs", out=tmp_path / "a", data="genfan").results
    options = {"data": tmp_path / "seconds.txt", "time": "1", "status": "2"}
    scaled = run_study("light-bulbs", out=tmp_path / "b", **options).results
    assert scaled["answer"]["theta_em"] == pytest.approx(3600 * 28703.3, rel=1e-5)
    for family, fit in named["models"].items():
        other = scaled["models"][family]
        gap = other["log_z"] + 12 * np.log(3600) - fit["log_z"]
        assert abs(gap) < 4 * np.hypot(fit["se"], other["se"])


def test_one_file_can_hold_every_kind_of_record(tmp_path):
    text = "age,dead,n,cracked\n2,1,,\n5,0,,\n5,0,,\n3,,10,4\n,,,\n"
    records, _ = records_of(tmp_path, text, status="dead", inspected="n", failed="cracked")
    data = Lifetimes(records.failures, *records.intervals())
    assert data.times.tolist() == [2]
    cells = np.c_[data.low, data.high, data.count].tolist()
    assert cells == [[0, 3, 4], [3, np.inf, 6], [5, np.inf, 2]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("t,status\n1,1\n2,2\n", "line 3: 'status' must be 1"),
        ("t,status\n0,1\n2,1\n", "line 2: 't' must be positive"),
        ("t,status\n1,0\n2,0\n", "No unit failed"),
        ("t,inspected,failed\n1,3,4\n2,5,1\n", "exceeds"),
        ("t,inspected,failed\n1,3.5,1\n2,5,1\n", "whole number"),
        ("t,inspected,failed\n1,3,3\n2,5,5\n", "no lower limit"),
        ("t,failed\n1,1\n2,0\n", "goes in --status"),
        ("t\n5e-9\n5e-9\n5.0000000000001e-9\n", "All 3 failure times are 5e-09"),
        ("t,status\n5,1\n5,1\n5,0\n2,0\n", "All 2 failure times are 5"),
        ("t,status,inspected,failed\n5,1,,\n5,1,,\n3,,4,0\n8,,4,4\n", "All 2 failure times"),
        ("a,b\n1,1\n2,0\n", "--time"),
        ("t,status\n1,1\n2,1\n,0\n,0\n,0\n,0\n,0\n", "line 4: 't' is blank.*would bias"),
        ("t,status\n1,1\n9,\n2,1\n", "line 3: 'status' is blank"),
        ("t status\n1 1\n  0\n2 1\n", "line 3: a cell is missing"),
        ("t,inspected,failed\n1,5,\n2,5,1\n3,5,2\n", "line 2: 'failed' is blank"),
        ("# failed\n1\n2\n3\n# survived\n9\n9\n9\n", "2 tables, parted at line 5"),
        ("# lot A\nt,status\n1,1\n2,0\n3,1\n# lot B\n9,1\n8,0\n9,1\n", "2 tables"),
        ("t\n1\n2\nNA\n4\n", "line 4: 't' is blank"),
        ("t\n1\n2\n\n4\n", "line 4: 't' is blank"),
        ('t\n1\n2\n4\n""\n', "line 5: 't' is blank"),
        ("t\n1\n2\n4\n>9\n9+\n", "line 5: '>9'"),
        ("t\n1\n2\n4\nstill working\n", "line 5: this row has no time"),
        ("bulb,t\nA,1\nB,2\nC,4\nD,\nE,\n", "line 5: this row has no time"),
    ],
)
def test_bad_records_are_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        records_of(tmp_path, text)


@pytest.mark.parametrize("other", ["6,0,,", "4,1,,", "3,,4,1", "8,,4,3"])
def test_tied_failures_are_kept_if_any_record_shows_another_lifetime(tmp_path, other):
    records, _ = records_of(tmp_path, f"t,status,inspected,failed\n5,1,,\n5,1,,\n1,,4,0\n{other}\n")
    assert (records.failures == 5).sum() == 2


def test_the_check_passes_the_true_hazard_and_fails_another():
    rng = np.random.default_rng(0)
    life, last_seen, at = rng.weibull(2, 300), rng.uniform(0, 2, 300), np.array([0.3, 0.8, 1.5])
    inspected = np.full(3, 80)
    timed = Records(life[life < last_seen], last_seen[life >= last_seen])
    failed = rng.binomial(inspected, -np.expm1(-(at**2)))
    for records in (timed, Records(inspections=at, inspected=inspected, failed=failed)):
        assert check_lifetimes(records, lambda t: t[None] ** 2, rng).fits
        assert not check_lifetimes(records, lambda t: t[None], rng).fits
