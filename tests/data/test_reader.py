import re

import numpy as np
import openpyxl
import pytest
from bayeszoo.data import InputError, read_series, read_table, read_tables, reader
from hypothesis import given, settings
from hypothesis import strategies as st

X, Y = [1.5, 2.5, 4.0], [10.25, -3.0, 1200.5]


@pytest.fixture
def table_of(tmp_path):
    def read(content, name="sample.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


SAME_POINTS = {
    "plain": "x,y\n1.5,10.25\n2.5,-3\n4,1200.5\n",
    "no header": "1.5 10.25\n2.5   -3\n 4\t1200.5",
    "byte-order mark and CRLF": "\ufeffx,y\r\n1.5,10.25\r\n2.5,-3\r\n4,1200.5\r\n",
    "old Mac line ends": "x,y\r1.5,10.25\r2.5,-3\r4,1200.5\r",
    "decimal commas": "x;y\n1,5;10,25\n2,5;-3\n4;1.200,5\n",
    "decimal commas and tabs": "1,5\t10,25\n2,5\t-3\n4\t1200,5\n",
    "decimal commas and spaces": "1,5 10,25\n2,5 -3,0\n4,0 1200,5\n",
    "quoted decimal commas": 'x,y\n"1,5","10,25"\n"2,5",-3\n4,"1200,5"\n',
    "thousands": 'x,y\n1.5,10.25\n2.5,\u22123\n4,"1,200.5"\n',
    "Fortran": "1.5D+00 1.025D+01\n2.5D+00 -3.0D+00\n4.0D+00 1.2005D+03\n",
    "descending": "x,y\n4,1200.5\n2.5,-3\n1.5,10.25\n",
    "y first": "Y,X\n10.25,1.5\n-3,2.5\n1200.5,4\n",
    "comments": "# run 7, 2 of 3\n# x y\n1.5 10.25 # warm\n% pause\n2.5 -3\n\n4 1200.5\n",
    "title and footer": "Run 7,\n,\nx,y\n1.5,10.25\n2.5,-3\n4,1200.5\nTotal,1207.75\nSource: us\n",
    "a total under row labels": "run,x,y\na,1.5,10.25\nb,2.5,-3\nc,4,1200.5\nTotal,8,1207.75\n",
    "settings above": "laser;532\ngain;2\nslit;50\nport;1\nstep;1\n1,5;10,25\n2,5;-3\n4;1200,5\n",
    "count of rows above": "3\n1.5 10.25\n2.5 -3\n4 1200.5\n",
    "ruled": "x   y\n--- ---\n1.5 10.25\n2.5 -3\n4 1200.5\n",
    "units row": "x,y\nnm,counts\n1.5,10.25\n2.5,-3\n4,1200.5\n",
    "index from pandas": ",x,y\n0,1.5,10.25\n1,2.5,-3\n2,4,1200.5\n",
    "row names from R": '"x" "y"\n"1" 1.5 10.25\n"2" 2.5 -3\n"3" 4 1200.5\n',
    "a column of remarks": "x,y,note\n1.5,10.25,\n2.5,-3,odd one\n4,1200.5,\n",
    "quoted line breaks": 'n,x,y,m\n"a\n\nb",1.5,10.25,\n,2.5,-3,"c\n7,8,9,""d"""\n,4,1200.5,\n',
    "tabs, and numbers in labels": "run\tx\ty\nA 1\t1.5\t10.25\nA 2\t2.5\t-3\nA 3\t4\t1200.5\n",
    "ditto marks": 'x,y,note\n1.5,10.25,warm\n2.5,-3,"\n4,1200.5,"\n',
    "inches": '"Run 7\nx,y,pipe\n1.5,10.25,in 2"b\n2.5,-3,2"\n4,1200.5,3"\n',
    "Latin-1 header": b"x (\xb5m),y\n1.5,10.25\n2.5,-3\n4,1200.5\n",
}


@pytest.mark.parametrize("content", SAME_POINTS.values(), ids=SAME_POINTS)
def test_every_spelling_gives_the_same_points(table_of, content):
    series = read_series(table_of(content))
    assert (series.x.tolist(), series.y.tolist(), series.sigma) == (X, Y, None)


@settings(max_examples=60)
@given(
    values=st.lists(
        st.tuples(*[st.floats(-1e12, 1e12, allow_nan=False)] * 3), min_size=3, max_size=12
    ),
    dialect=st.sampled_from(
        [(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), (" ", ",")]
    ),
    preamble=st.sampled_from(["", "# made on 2 May\n", "Instrument 7\nOperator: J. Doe\n\n"]),
    header=st.booleans(),
)
def test_numbers_survive_any_dialect(tmp_path_factory, values, dialect, preamble, header):
    delimiter, mark = dialect
    rows = [[f"{value:.16e}".replace(".", mark) for value in row] for row in values]
    path = tmp_path_factory.mktemp("table") / "t.txt"
    path.write_text(preamble + "\n".join(map(delimiter.join, [["a", "b", "c"]] * header + rows)))
    assert read_table(path).select([1, 2, 3]).frame.to_numpy().tolist() == list(map(list, values))


def test_rows_with_blanks_are_dropped_and_counted(table_of):
    table = table_of("x,y,z\n,7,1\n1,2,\n2,NA,1\n3,4,1\n4,5,1\n5,6,1\n")
    selection = table.select(["x", "y"])
    assert selection.frame["x"].tolist() == [1, 3, 4, 5]
    assert selection.dropped == 2
    assert "Dropped 2 of 6 rows" in selection.notes[0]


def test_lines_skipped_round_the_table_are_reported(table_of):
    notes = table_of("about 1,5\n2,6\n3,7\n4,8\nTotal,26\n").notes
    assert ["line 2" in notes[0], "line 5" in notes[1]] == [True, True]


@settings(max_examples=300)
@given(st.text('012.,;- \t\n\n#"ae', max_size=40))
def test_any_text_is_read_or_refused_but_never_crashes(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(content)
    try:
        series = read_series(read_table(path))
    except InputError as error:
        assert "any.txt" in str(error)
    else:
        assert np.isfinite([series.x, series.y]).all()


def test_a_short_row_between_spaces_is_not_shifted_left(table_of):
    selection = table_of("a b c\n1 2 3\n4 6\n7 8 9\n1 1 1\n").select(["a", "b"])
    assert (selection.frame["b"].tolist(), selection.dropped) == ([2, 8, 1], 1)


def test_columns_are_found_by_position_and_by_name_in_any_case(table_of):
    table = table_of("Raman Shift,Counts,Err\n1,5,2\n2,6,3\n")
    assert read_series(table, [" raman  SHIFT", "2"]).y.tolist() == [5, 6]
    assert read_series(table).sigma.tolist() == [2, 3]


def test_text_columns(table_of):
    table = table_of("age,type\n30,Yes\n40,No\n50,yes\n60,Yes\n70,\n")
    selection = table.select(["age", "type"], text=["type"])
    assert selection.frame["type"].tolist() == ["Yes", "No", "Yes", "Yes"]
    assert table.numeric_names == ["age"]
    assert any("'yes'" in note for note in selection.notes)


def test_a_table_of_words(table_of):
    table = table_of("Weather\nsky,wind,play\nsunny,weak,no\nlight rain,strong,yes\n")
    frame = table.select(table.names, text=table.names).frame
    assert frame["sky"].tolist() == ["sunny", "light rain"]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", None, "holds no table"),
        ("a,b,c\n1,2,3\n4,5,6\n", None, "1 'a', 2 'b', 3 'c'"),
        ("1 2 3\n4 5 6\n", None, "3 (starts 3)"),
        ("counts,shift\n5,1\n9,2\n4,3\n", None, "not clear which columns"),
        ("a,b\n1,2\n4,5\n", ["a", "c"], "no column 'c'"),
        ("a,b\n1,2\n4,5\n", ["0", "1"], "no column '0'"),
        ("a,b\n1,2\n4,5\n", ["a", "1"], "chosen twice"),
        ("a,b,b\n1,2,3\n4,5,6\n", ["a", "b"], "2 columns called 'b'"),
        ("a,b\n1,2\n2,<0.5\n3,4\n4,5\n", None, "line 3: '<0.5'"),
        ("a,b\n1,2\n#DIV/0!,3\n3,4\n", None, "line 3: '#DIV/0!'"),
        ("a,b\n1,2\n2,1e999\n3,4\n", None, "line 3: '1e999'"),
        ("a,b\n1,2\n2,3,5\n3,4\n4,5\n", None, "line 3: 3 cells"),
        ("a;b\n1;2,5\n2;3.25\n3;4\n", None, "line 3: '3.25'"),
        ("a;b\n1;1,234\n2;5,678\n", None, "1,234 could be 1234 or 1.234"),
        ("a\tb\n1\t1.123\n2\t1,5\n3\t1.2\n4\t1.321\n", None, "1.123 could be"),
        ("a\tb\n" + "1\t1.123\n" * 9 + "2\t1,5\n", None, "1.123 could be"),
        ("a;b\n1;1.234\n2;5.678\n", None, "--decimal"),
        ("a,b\n1,2\n2,3\n\na,c\n1,7\n2,8\n", None, "line 5"),
        ("a,b\n1,2\nlamp changed\n2,3\n3,4\n", None, "line 3: 'lamp changed'"),
        ("x,y,sigma\n1,2,1\n2,3,0\n", None, "error bar 0 at 'x' = 2 is not positive"),
        ("x,y\n1,2\n2,3\n".encode("utf-16"), None, "not UTF-8"),
    ],
)
def test_doubt_is_an_error_that_names_its_cause(table_of, content, columns, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        read_series(table_of(content), columns)
    assert "\n" not in str(error.value)


def test_the_decimal_mark_can_be_given(table_of):
    content = "a;b\n1;1,234\n2;5,678\n"
    assert read_series(table_of(content, decimal="comma")).y.tolist() == [1.234, 5.678]
    assert read_series(table_of(content, decimal="point")).y.tolist() == [1234, 5678]


def test_an_empty_range_gives_the_extent_of_the_data(table_of):
    with pytest.raises(InputError, match=r"runs from 1\.5 to 4"):
        read_series(table_of(SAME_POINTS["plain"]), x_range=(7, 9))


def test_spreadsheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Notes only"])
    rows = [["Run 7"], [], ["x", "y"], *zip(X, Y, strict=True)]
    for name in ("First", "Second"):
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None, *row])
        book.save(path)
        if name == "First":
            assert read_series(read_table(path)).y.tolist() == Y
    with pytest.raises(InputError, match="--sheet from: 'First', 'Second'"):
        read_table(path)
    assert read_series(read_table(path, sheet="second")).x.tolist() == X


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_text_in_a_workbook_changes_no_real_number(tmp_path, decimal):
    book = openpyxl.Workbook()
    for row in [("x", "y"), (1.001, 1.123), (2, "1,5"), (3, 0.25)]:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    series = read_series(read_table(tmp_path / "book.xlsx", decimal=decimal))
    assert (series.x.tolist(), series.y.tolist()) == ([1.001, 2, 3], [1.123, 1.5, 0.25])


def test_a_blank_count_is_refused_within_the_range(table_of):
    table = table_of("x,y\n1,4\n2,3\n3,\n4,1\n")
    read_series(table, x_range=(1, 2)).require_counts()
    with pytest.raises(InputError, match="'x' = 3 is blank"):
        read_series(table).require_counts()


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_size_limits(table_of, monkeypatch, limit):
    monkeypatch.setattr(reader, limit, 1)
    with pytest.raises(InputError, match="the limit is 1"):
        table_of(SAME_POINTS["plain"])


@pytest.mark.parametrize(
    ("name", "columns", "reference"),
    [
        ("nist_Gauss3.dat", None, {"skiprows": 60, "usecols": (1, 0)}),
        ("raman_polystyrene_horiba785.txt", None, {}),
        ("atlas_diphoton750_digitised.txt", None, {}),
        (
            "lhcb_pc2019_t2_mKp_cut.csv",
            [1, 4],
            {"skiprows": 10, "delimiter": ",", "usecols": (0, 3)},
        ),
    ],
)
def test_real_files_agree_with_numpy_told_their_layout(data_file, name, columns, reference):
    series = read_series(read_table(data_file(name)), columns)
    np.testing.assert_array_equal(
        np.c_[series.x, series.y], np.loadtxt(data_file(name), **reference)
    )


def test_an_instrument_file_with_a_header_block_decimal_commas_and_blanks(data_file):
    table = read_table(data_file("raman_polystyrene_bwtek532.txt"))
    series = read_series(table, ["Raman Shift", "Dark Subtracted #1"])
    assert len(table.rows) == 2048
    assert (series.x[series.y.argmax()], series.y.max()) == (1000.36, 60107.4286)
    assert f"Dropped {2048 - series.x.size} of 2048" in " ".join(series.notes)


def test_one_table_in_two_files(data_file):
    table = read_tables([data_file("pima_tr.csv"), data_file("pima_te.csv")])
    frame = table.select(table.data_names, text=["type"]).frame
    assert frame.shape == (532, 8)
    assert set(frame["type"]) == {"Yes", "No"}


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("header", [[], ["unit,time"], ["#1 is the spare, 2 of them", "unit,time"]])
@pytest.mark.parametrize("labels", ["A B #3 D", "#1 B C #4", "#1 #2 #3 #4"])
def test_a_numbered_label_is_not_a_comment(table_of, labels, header, delimiter):
    rows = [
        (label, str(time)) for label, time in zip(labels.split(), (10, 20, 50, 35), strict=True)
    ]
    text = "\n".join([*header, *map(",".join, rows)]).replace(",", delimiter)
    assert table_of(text).rows == rows


@pytest.mark.parametrize("labels", ["1 2 #3 4", "A B #C D", "A B %C D"])
def test_a_row_that_is_commented_out_is_skipped_with_a_note(table_of, labels):
    rows = [f"{label},{time}" for label, time in zip(labels.split(), (10, 20, 50, 35), strict=True)]
    table = table_of("\n".join(["unit,time", *rows]))
    assert table.numbers("time") == [10, 20, 35] and "comments: 1, from line 4" in table.notes[0]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("order", [range(12), range(11, -1, -1), [1, 10, 2, 11, 3], range(7, 40)])
def test_numbers_that_fill_their_fields_are_read(table_of, order, sign):
    rows = [(i, round(sign * (111.1 * i + 1), 1)) for i in order]
    lines = [f"{x:5.1f}{y:{7 if sign < 0 else 6}.1f}" for x, y in rows]
    table = table_of("\n".join(["12.03.2024", *lines]))
    assert [tuple(map(float, row)) for row in table.rows] == rows


@pytest.mark.parametrize(
    ("last", "cause"),
    [("  9.0*******", r"line 10: '\*+'"), ("9.0-1000.9", "line 10: .* run together")],
)
def test_a_field_that_cannot_be_read_is_no_footer(table_of, last, cause):
    lines = [f"{i:5.1f}{-111.1 * i:7.1f}" for i in range(9)]
    with pytest.raises(InputError, match=cause):
        table_of("\n".join([*lines, last])).select([1, 2])


@pytest.mark.parametrize("cell", ["inf", "#DIV/0!", "\uff11\uff10"])
def test_a_spoiled_first_row_is_no_second_header(table_of, cell):
    with pytest.raises(InputError, match="line 2"):
        table_of(f"unit,time\nA,{cell}\nB,20\nC,35\nD,12\n").numbers("time")
