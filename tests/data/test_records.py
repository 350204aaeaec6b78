"""Rows and columns that would bias a lifetime or a rate if they were read as they stand."""

import pytest
from bayeszoo.data import InputError, read_table
from bayeszoo.data.groups import read_groups
from bayeszoo.data.lifetimes import read_records

GROUPS = "site,successes,trials\nA,1,10\nB,3,10\nC,5,12\n"


@pytest.fixture
def table(tmp_path):
    def read(content):
        (tmp_path / "a.csv").write_text(content)
        return read_table(tmp_path / "a.csv")

    return read


def units(heading, failed, working):
    return f"time,{heading}\n10,{failed}\n20,{failed}\n35,{failed}\n100,{working}\n"


@pytest.mark.parametrize(
    "column",
    [
        ("state", "failed", "Censored"),
        ("remark", "", "still working"),
        ("event", "TRUE", "FALSE"),
        ("is_censored", 0, 1),
    ],
)
def test_survivors_are_not_counted_as_failures(table, column):
    with pytest.raises(InputError, match=f"'{column[0]}' seems to mark units"):
        read_records(table(units(*column)), time="time")


def test_a_named_status_is_read_and_a_batch_is_not_one(table):
    records, _ = read_records(table(units("event", 1, 0)), status="event")
    assert (list(records.failures), list(records.survivors)) == ([10, 20, 35], [100])
    records, _ = read_records(table(units("batch", 1, 0)), time="time")
    assert list(records.failures) == [10, 20, 35, 100]


@pytest.mark.parametrize("label", ["", "All sites"])
def test_a_total_is_not_a_group(table, label):
    with pytest.raises(InputError, match="line 5: this row is the sum"):
        read_groups(table(f"{GROUPS}{label},9,32\n"))
    assert list(read_groups(table(f"{GROUPS}{label},8,32\n"))[0].successes) == [1, 3, 5, 8]
