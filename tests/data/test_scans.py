import numpy as np
import openpyxl
import pytest
from bayeszoo.data import InputError, read_series, read_table

X = np.arange(10.0, 22)
FIRST, SECOND = np.c_[X, X % 5], np.c_[X, 50 + X % 3]


def text(rows):
    return "".join(" ".join(f"{cell:g}" for cell in row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def series(content, columns=None, sheet=None, **options):
        (tmp_path / "a.txt").write_text(content)
        return read_series(read_table(tmp_path / "a.txt", sheet=sheet), columns, **options)

    return series


@pytest.mark.parametrize("parting", ["", "\n", "# again\n", "x y\n", "# x y\n", "\nRun two\nx y\n"])
@pytest.mark.parametrize("second", [SECOND, SECOND[::-1], SECOND[3:] + 0.5])
def test_scans_are_listed_and_the_one_asked_for_is_read(read, parting, second):
    content = "# x y\n" + text(FIRST) + parting + text(second)
    with pytest.raises(InputError, match=r"--sheet from: 1 \(lines 2 to 13\), 2 \(lines"):
        read(content)
    for sheet, scan in {"1": FIRST, "2": second[np.argsort(second[:, 0])]}.items():
        series = read(content, sheet=sheet)
        np.testing.assert_array_equal(np.c_[series.x, series.y], scan)
    assert read(content, sheet="all").x.size == len(FIRST) + len(second)
    with pytest.raises(InputError, match="--sheet from"):
        read(content, sheet="3")


def test_a_table_of_another_width_is_not_lost(read):
    content = text(np.c_[FIRST, X]) + "\n" + text(SECOND[:6])
    with pytest.raises(InputError, match="2 tables"):
        read(content, [1, 2])
    assert read(content, sheet="2").y.tolist() == SECOND[:6, 1].tolist()


def test_a_scan_is_chosen_within_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.create_sheet("Monday"), book.create_sheet("Tuesday")):
        for row in [*FIRST.tolist(), *SECOND.tolist()]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="Monday:2"):
        read_series(read_table(tmp_path / "a.xlsx", sheet="Monday"))
    assert read_series(read_table(tmp_path / "a.xlsx", sheet="Monday:2")).y.min() == 50


def test_one_scan_may_be_shuffled_interrupted_mistyped_or_in_two_parts(read):
    rng = np.random.default_rng(0)
    mistyped = np.r_[FIRST[:5], [[150, 1]], FIRST[6:]]
    contents = [text(rng.permutation(FIRST)) for _ in range(50)] + [text(mistyped)]
    contents += [text(FIRST[6:]) + text(FIRST[:6]), text(FIRST[:6]) + "\n# hot\n" + text(FIRST[6:])]
    assert {read(content).x.size for content in contents} == {12}
    with pytest.raises(InputError, match="no sheet, table or scan '2'"):
        read(text(FIRST), sheet="2")


def test_replicates_are_pooled_unless_a_line_parts_them(read):
    assert read(text(FIRST) + text(SECOND), replicates=True).x.size == 24
    noted = (text(FIRST) + text(SECOND)).replace("\n", ' "two\nlines"\n')
    assert read(noted, replicates=True).x.size == 24
    with pytest.raises(InputError, match="2 scans"):
        read(text(FIRST) + "# other sample\n" + text(SECOND), replicates=True)


def pattern(size, width, seed=0):
    x = 10 + 0.02 * np.arange(size)
    peaks = sum(np.exp(-(((x - at) / width) ** 2) / 2) for at in (11.53, 14.07))
    return x, np.random.default_rng(seed).poisson(100 + 500 * peaks)


@pytest.mark.parametrize("header", ["", "Angle Counts\n"])
@pytest.mark.parametrize("width", [0.04, 0.5])
@pytest.mark.parametrize(("size", "each"), [(400, 4), (400, 10), (403, 8)])
def test_successive_values_in_a_row_are_read_whole_or_not_at_all(read, header, width, size, each):
    x, y = pattern(size, width)
    content = header + text([x[n], *y[n : n + each]] for n in range(0, size, each))
    for columns in (None, [1, 2]):
        with pytest.raises(InputError, match=r"successive values of y. Read .* --columns 1,2\+"):
            read(content, columns)
    series = read(content, ["1", "2+"])
    np.testing.assert_allclose([series.x, series.y], [x, y])


def test_a_header_that_names_every_column_is_believed_with_a_note(read):
    x, y = pattern(400, 0.2)
    series = read("x a b c d\n" + text(np.c_[x[::4], y.reshape(-1, 4)]), ["x", "a"])
    assert series.x.size == 100 and "1,2+" in series.notes[-1]


def test_rows_without_x_and_rows_of_pairs_are_refused(read):
    x, y = pattern(400, 0.2)
    with pytest.raises(InputError, match="and no x"):
        read("10 0.02 17.98\n" + text(y.reshape(-1, 10)), [1, 2])
    with pytest.raises(InputError, match="and no x"):
        read("RawScan\n" + text(y.reshape(-1, 8)).replace(" ", ",") + "98,103,/\n", [1, 2])
    with pytest.raises(InputError, match="pairs of x and y"):
        read(text(np.c_[x, y].reshape(-1, 8)), [1, 2])


@pytest.mark.parametrize("width", [1e-9, 0.04, 0.5])
@pytest.mark.parametrize("gains", [(1, 1), (1,) * 6, (1, 2, 3, 4, 5), (1, 9, 9, 1)])
def test_a_true_table_of_several_columns_is_read(read, width, gains):
    x, y = pattern(400, width)
    others = [gain * pattern(400, width, seed)[1] for seed, gain in enumerate(gains)]
    assert read(text(np.c_[x, *others]), [1, 2]).y.tolist() == y.tolist()


HEAD = (
    "##TITLE=one\n##JCAMP-DX=4.24\n##XUNITS=1/CM\n##YUNITS=ABSORBANCE\n##XFACTOR=0.5\n"
    "##YFACTOR=0.1\n##FIRSTX=10\n##LASTX=1\n##NPOINTS=10\n"
)
Y = [51, 52, 53, 53, 53, 0, -12, -12, -12, 57]
FORMS = {
    "plain": "20 51 52 53 53 $$ remark\n1.2E+01 53,0 -1.2E+01 -12\n4 -12 57",
    "packed": "20+51+52+53+53+53\n10+0-12-12-12+57",
    "squeezed": "20E1E2E3E3E3\n10@a2a2a2E7",
    "duplicates": "20E1E2E3U\n10@a2UE7",
    "differences": "20E1JJ%%\n12E3n3j2%%O9\n2E7",
    "differences and duplicates": "20 E1JT\n16E3Un3\n10@j2%TO9\n2E7",
}
SPECTRA = {name: f"##XYDATA=(X++(Y..Y))\n{lines}\n##END=\n" for name, lines in FORMS.items()}
PAIRS = "; ".join(f"{20 - 2 * n}, {y}" for n, y in enumerate(Y))
SPECTRA["pairs"] = f"##XYPOINTS=(XY..XY)\n{PAIRS}\n##END=\n"


@pytest.mark.parametrize("data", SPECTRA.values(), ids=SPECTRA)
@pytest.mark.parametrize("columns", [None, [1, 2]])
def test_jcamp_is_read_whole_in_every_form(read, data, columns):
    series = read(HEAD + data, columns)
    np.testing.assert_allclose([series.x, series.y], [range(1, 11), np.divide(Y[::-1], 10)])
    assert series.x_label == "1/CM"


def test_jcamp_blocks_are_listed_and_damage_is_named(read):
    one = HEAD + SPECTRA["differences"]
    both = "##TITLE=both\n##DATA TYPE=LINK\n" + one + one.replace("=0.1", "=2") + "##END=\n"
    assert read(both, sheet="2").y.max() == 114
    for content, cause in {
        both: "2 spectra",
        one.replace("E1JJ", "E1JK"): "line 12 fails its check",
        one.replace("NPOINTS=10", "NPOINTS=12"): "holds 10 points",
        one.replace("##FIRSTX=10\n", ""): "no ##FIRSTX",
        one.replace("XYDATA", "PEAK TABLE"): "list of peaks",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(content)
