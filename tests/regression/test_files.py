"""Tests of reading data files in the formats that common tools write."""

import gzip

import numpy as np
import pytest

from jaxgp import InputError
from jaxgp.regression import delimited, files, load_data
from jaxgp.regression.files import read_data

CLEAN = "a,b,y\n1.5,-2,1200.25\n0.25,3,4\n7,8,9.5\n"
VALUES = [[1.5, 0.25, 7], [-2, 3, 8], [1200.25, 4, 9.5]]
BODY = CLEAN.partition("\n")[2]
VARIANTS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": "sep=;\na;b;y\n1,5;-2;1.200,25\n0,25;3;4\n7;8;9,5\n;;\n",
    "quoted decimal commas": 'a,b,y\n"1,5",-2,"1\u00a0200,25"\n"0,25",3,4\n7,8,"9,5"\n',
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "spaces": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", ").replace("\n", ",\n"),
    "quoted": '"a","b","y"\n"1.5","\u22122","1.20025E+03"\n".25","+3","4."\n7,8,9.5',
    "titles": "Trial 7 of 12\nRows,3\n\n" + CLEAN + "\nSource: my notebook\n",
    "units": "a,b,y\nm,m,kg\n" + BODY,
    "groups": "inputs,,output\n" + CLEAN,
    "comments": '# a "table\n' + CLEAN.replace("4\n", "4 # doubtful\n\n# 1,2,3\n"),
    "numpy": "# a b y\n" + BODY.replace(",", " "),
    "pandas": ",a,b,y\n5,1.5,-2,1200.25\n2,0.25,3,4\n9,7,8,9.5\n",
    "r": '"a" "b" "y"\n"1" 1.5 -2 1200.25\n"2" 0.25 3 4\n"3" 7 8 9.5\n',
    "labels": 'ID,a,b,y,Notes\nA1,1.5,-2,1200.25,"two\nlines"\nA2,0.25,3,4\nB,7,8,9.5,x,z\n',
    "open note": 'a,b,y,Notes\n1.5,-2,1200.25,"see\n# 4\n"\n0.25,3,4\n7,8,9.5\n',
    "markdown": "|a|b|y|\n|--|:-:|--|\n|1.5|-2|1200.25|\n|0.25|3|4|\n|7|8|9.5|\n",
    "joined files": CLEAN.replace("7,8", "a,b,y\n7,8"),
    "numpy with commas": "# a b y\n" + BODY,
    "numpy without a space": "#a,b,y\n" + BODY,
    "numpy with a second comment": "# a b y\n# all in metres\n" + BODY.replace(",", " "),
    "matlab": "% a b y\n" + BODY.replace(",", " "),
    "prose in a comment": "% first rig, spring term, room two\n#one,two,three\n" + CLEAN,
    "prose in a title": "First rig, spring term, room two\n" + CLEAN,
    "caption": "Guess 1 Guess 2\nk = 2.5 3.0\n\nData: a b y\n" + BODY.replace(",", " "),
    "saved twice": ",Unnamed: 0,a,b,y\n0,4,1.5,-2,1200.25\n1,4,0.25,3,4\n2,0,7,8,9.5\n",
    "rownames": "rownames,a,b,y\n1,1.5,-2,1200.25\n2,0.25,3,4\n5,7,8,9.5\n",
    "counter": "a,No,b,y\n1.5,1,-2,1200.25\n0.25,2,3,4\n7,3,8,9.5\n",
    "hash labels": "#,a,b,y\nA1,1.5,-2,1200.25\n#2,0.25,3,4\n3,7,8,9.5\n",
    "only hash labels": "id,a,b,y\n#1,1.5,-2,1200.25\n#2,0.25,3,4\n#3,7,8,9.5\n",
    "text labels": "label,a,b,y\nA,1.5,-2,1200.25\nB,0.25,3,4\nC,7,8,9.5\n",
    "empty column": "a,b,,y\n1.5,-2,,1200.25\n0.25,3,,4\n7,8,,9.5\n",
}
EXPECTED_ERRORS = {
    CLEAN.replace("3,4", ",4"): "line 3: column 2 ('b') is empty",
    CLEAN.replace("3,4", "3"): "line 3: column 3 ('y') is empty",
    CLEAN.replace("1.5,", "#N/A,"): "line 2: column 1 ('a') holds '#N/A'",
    CLEAN.replace("0.25,", "####,"): "line 3: column 1 ('a') holds '####'",
    CLEAN.replace("0.25,3,4", "-,-,-"): "line 3: column 1 ('a') holds '-'",
    CLEAN.replace("1.5,-2,1200.25", "NA,NA,NA"): "line 2: column 1 ('a') holds 'NA'",
    CLEAN.replace("9.5", "inf"): "line 4: column 3 ('y') holds 'inf'",
    CLEAN.replace("9.5", "1_0"): "line 4: column 3 ('y') holds '1_0'",
    CLEAN.replace("9.5", "1e309"): "line 4: column 3 ('y') holds 1e309, which overflows float64",
    CLEAN.replace("3,4", "?,4"): "holds '?', a missing value; fill it in, or give --drop-missing",
    CLEAN.replace("0.25,", "#0.25,"): "line 3: column 1 ('a') holds '#0.25', which is not a number",
    CLEAN.replace("a,b,y", "y,a,b"): "may be 'y' or 'b'; name it with --target-column",
    CLEAN.replace(
        "a,b", "label,target"
    ): "may be 'label' or 'target'; name it with --target-column",
    CLEAN.replace("a,b,y", ",b,y"): "line 1: column 1 has no name",
    "x,2019,2020\n" + BODY: "line 1: 'x,2019,2020' may be column names or data; give --header",
    "0,1\n1,2\n2,3\n": "line 1: '0,1' may be column names or data; give --header or --no-header",
    "4 9 -1 1 2\n1 2 3 4 5\n2 3 4 5 6\n": "TinyGP's line of settings; give --skip-lines 1",
    "1 9 -1 1 2\n1 2\n2 3\n": "--skip-lines",
    "id,x,y\nA,1,2\nB,3,4\nMean,2,3\n": "holds 'Mean', which marks a summary row",
    CLEAN.replace("9.5", "9,5"): "line 4: column 4 holds '5', but the header on line 1",
    CLEAN.replace("9.5", '"9,5"'): "holds '9,5', but the file's decimal mark is a point",
    CLEAN.replace("a,b", "a,a"): "line 1: two columns are named 'a'",
    BODY.replace("1.5", "l.5"): "line 1: 'l.5,-2,1200.25' may be column names or data",
    "x,y\n1,5,2,5\n2,5,3,5\n": "line 2: column 3 holds '2', but the header",
    "x;y\n1,234;5\n2,500;6\n": "line 2: column 1 ('x') holds 1,234, which may have decimals",
    "x;y\n1.234;5\n987;6\n": "holds 1.234, which may have decimals or thousands",
    "city,x,y\nRome,1,2\nOslo,3,4\n": "'Rome', which is not a number; --target-column and",
    "x,y\n1,red\n2,blue\n": "line 2: column 2 ('y') holds 'red'",
    "id,x,y\n1,1,2\n2,3,4\nTotal,4,6\n": "line 4: column 1 ('id') holds 'Total'",
    "x,y\n1,2\n": "at least 2 training rows",
    "x,y\n": "no rows of numbers",
    "y\n1\n2\n": "no rows of numbers",
    "": "no rows of numbers",
}


@pytest.fixture
def write_file(tmp_path):
    def write_content(text, name="data.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_content


def convert_rows_to_lists(rows):
    return np.vstack(rows).tolist()


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_parses_to_the_same_table(write_file, variant):
    data = read_data(write_file(VARIANTS[variant]), test_share=0)
    assert (data.variables, data.target, convert_rows_to_lists(data.train)) == (
        ("a", "b"),
        "y",
        VALUES,
    )


@pytest.mark.parametrize("text", EXPECTED_ERRORS)
def test_invalid_file_is_rejected_with_error_location(write_file, text):
    with pytest.raises(InputError, match=r"data\.csv") as raised:
        read_data(write_file(text), test_share=0)
    assert EXPECTED_ERRORS[text] in str(raised.value) and "\n" not in str(raised.value)


def test_headerless_file_parses_every_row_as_data(write_file):
    assert convert_rows_to_lists(read_data(write_file(BODY), test_share=0).train) == VALUES
    assert convert_rows_to_lists(read_data(write_file("0,0\n1,2\n"), test_share=0).train) == [
        [0, 1],
        [0, 2],
    ]
    by_pandas = read_data(write_file("0,1\n1.0,2.5\n3.0,4.5\n"), test_share=0)
    assert convert_rows_to_lists(by_pandas.train) == [[1, 3], [2.5, 4.5]]


def test_float_column_named_index_is_an_input(write_file):
    data = read_data(write_file(CLEAN.replace("a,", "index,")), test_share=0)
    assert data.variables == ("index", "b")


def test_decimal_option_resolves_ambiguous_numbers(write_file):
    path = write_file("x;y\n1,234;5\n2,500;6\n")
    assert read_data(path, test_share=0, decimal="comma").train.inputs.tolist() == [[1.234, 2.5]]
    assert read_data(path, test_share=0, decimal="point").train.inputs.tolist() == [[1234, 2500]]


def test_columns_are_selected_by_name_and_others_are_not_parsed(write_file):
    path = write_file("T,city,p,v\n1,Rome,2,\n3,Oslo,4,5\n")
    data = read_data(path, test_share=0, target_column="t", input_columns=["p"])
    assert (data.variables, data.target, convert_rows_to_lists(data.train)) == (
        ("p",),
        "T",
        [[2, 4], [1, 3]],
    )
    with pytest.raises(InputError, match="no column is named 'cty'; did you mean 'city'"):
        read_data(path, target_column="cty")
    with pytest.raises(InputError, match="both an input and the target"):
        read_data(path, target_column="p", input_columns=["p"])


def test_seed_determines_the_held_out_rows(write_file):
    path = write_file("".join(f"{k},{2 * k}\n" for k in range(1, 41)))
    first, repeated, other = (read_data(path, seed=seed) for seed in (0, 0, 1))
    assert len(first.test.targets) == 10
    assert sorted([*first.train.inputs[0], *first.test.inputs[0]]) == list(range(1, 41))
    assert (first.test.targets == 2 * first.test.inputs[0]).all()
    assert (
        convert_rows_to_lists(first.test)
        == convert_rows_to_lists(repeated.test)
        != convert_rows_to_lists(other.test)
    )


def test_test_file_columns_are_matched_by_name(write_file):
    data = read_data(write_file(CLEAN), write_file("y;B;a\n3;2;1,5\n", "test.csv"))
    assert (convert_rows_to_lists(data.train), convert_rows_to_lists(data.test)) == (
        VALUES,
        [[1.5], [2], [3]],
    )
    with pytest.raises(InputError, match=r"test\.csv, line 1: no column is named 'b'"):
        read_data(write_file(CLEAN), write_file("a,y\n1,2\n", "test.csv"))
    with pytest.raises(InputError, match=r"test\.csv has 2 columns, but"):
        read_data(write_file(CLEAN), write_file("1,2\n", "test.csv"))


def test_input_and_row_limits_are_enforced(write_file, monkeypatch):
    with pytest.raises(InputError, match="101 inputs exceed the limit of 100"):
        read_data(write_file(("1.5," * 102 + "\n") * 3))
    monkeypatch.setattr(files, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than the limit of 2 rows"):
        read_data(write_file(CLEAN))


def test_row_limit_is_checked_before_parsing(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "_DelimitedFile", None)
    with pytest.raises(InputError, match="more than the limit of 1,000,000 rows"):
        read_data(write_file("1,2\n" * 1_100_000))


def test_lines_above_csv_field_size_limit_are_parsed(write_file):
    """Read lines that exceed the csv module's field size limit."""
    width = 40_000
    header = ",".join(f"gene {index}" for index in range(width))
    rows = [",".join([f"{value}.25"] * width) for value in (1, 2)]
    data = read_data(write_file("\n".join([header, *rows])), test_share=0, input_columns=["gene 7"])
    assert (data.target, convert_rows_to_lists(data.train)) == ("gene 39999", [[1.25, 2.25]] * 2)


@pytest.mark.parametrize(
    ("header", "variables", "target"),
    [
        ("Target,b,y", ("b", "y"), "Target"),
        ("a,label,y", ("a", "y"), "label"),
        ("% fat,b,y", ("% fat", "b"), "y"),
        ("0,1,target", ("0", "1"), "target"),
        ("# first rig, spring term, room two", ("1", "2"), "3"),
    ],
)
def test_header_determines_inputs_and_target(write_file, header, variables, target):
    data = read_data(write_file(f"{header}\n{BODY}"), test_share=0)
    assert (data.variables, data.target, len(data.train.targets)) == (variables, target, 3)


def test_duplicate_numeric_column_names_are_parsed_as_header(write_file):
    data = read_data(write_file("0,1,0\n1.5,2.0,3.0\n2.5,3.0,4.0\n"), test_share=0)
    assert (data.variables, data.target, data.train.targets.tolist()) == (("0", "1"), "0.1", [3, 4])


def test_non_sequential_column_named_no_is_an_input(write_file):
    data = read_data(write_file("NO,sun,ozone\n31,1.5,2\n12,2.5,3\n77,3.5,4\n"))
    assert data.variables == ("NO", "sun")


def test_input_columns_can_select_a_row_counter_column(write_file):
    assert read_data(write_file(VARIANTS["counter"]), input_columns=["No", "a"]).variables == (
        "No",
        "a",
    )


def test_header_and_skip_lines_override_inference(write_file):
    path = write_file("0,1\n1,2\n2,3\n")
    assert convert_rows_to_lists(load_data(path, header=False, test_share=0).train) == [
        [0, 1, 2],
        [1, 2, 3],
    ]
    assert convert_rows_to_lists(load_data(path, header=True, test_share=0).train) == [
        [1, 2],
        [2, 3],
    ]
    path = write_file("1 2 3\nx,2019,2020\n" + BODY)
    data = load_data(path, skip_lines=1, header=True, test_share=0)
    assert (data.variables, convert_rows_to_lists(data.train)) == (("x", "2019"), VALUES)
    with pytest.raises(InputError, match="no rows of numbers"):
        load_data(path, skip_lines=9)


@pytest.mark.parametrize("mark", ["", "?", "NA", "nan", "#N/A", "-", "#DIV/0!"])
def test_drop_missing_omits_and_counts_rows(write_file, mark):
    path = write_file(f"a,b,y\n{mark},1,1\n{BODY}1,1,{mark}\n")
    data = load_data(path, drop_missing=True, test_share=0)
    assert convert_rows_to_lists(data.train) == VALUES
    assert "Rows dropped for a missing value: 2." in data.notes


def test_drop_missing_rejects_non_numeric_cell(write_file):
    with pytest.raises(InputError, match=r"holds '9\.S', which is not a number"):
        load_data(write_file(CLEAN.replace("9.5", "9.S")), drop_missing=True)


def test_booleans_are_converted_to_one_and_zero(write_file):
    data = read_data(write_file("on,y\nTrue,2.5\nFALSE,3.5\n"), test_share=0)
    assert data.train.inputs.tolist() == [[1, 0]]


def test_first_note_lists_target_inputs_and_row_counts(write_file):
    expected = "Target: 'y'. Inputs: 'a', 'b'. Read 3 rows: 2 for training and 1 for testing."
    assert read_data(write_file(CLEAN), target_column="y").notes == (expected,)


ARFF_HEADER = (
    "% one, two, three\n@RELATION rig\n@attribute a real\n@attribute b {-2,3,8}\n"
    "@attribute y numeric\n@DATA\n% comment\n"
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.arff", ARFF_HEADER + BODY),
        ("data.arff.gz", gzip.compress((ARFF_HEADER + BODY).encode())),
        ("data.tsv.gz", gzip.compress(CLEAN.replace(",", "\t").encode())),
    ],
    ids=["arff", "compressed arff", "compressed tsv"],
)
def test_arff_and_gzip_parse_to_the_same_table(write_file, name, content):
    data = read_data(write_file(content, name), test_share=0)
    assert (data.name, data.variables, convert_rows_to_lists(data.train)) == (
        "data",
        ("a", "b"),
        VALUES,
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data.arff", ARFF_HEADER + BODY.replace("0.25,3", "?,3"), r"line 9: column 1 \('a'\)"),
        ("data.arff", ARFF_HEADER + "{0 1, 2 3}\n", "not dense ARFF"),
        ("data.arff", ARFF_HEADER + "1,3\n", "not dense ARFF"),
        ("data.arff", "@data\n1,3\n", "ARFF"),
        ("data.arff", CLEAN, "needs a line with @data"),
        ("data.csv.gz", CLEAN, "not valid gzip"),
        ("data.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "not valid gzip"),
        ("data.xlsx", b"PK\3\4", "an Excel workbook; save the sheet as CSV"),
    ],
    ids=range(8),
)
def test_error_names_the_invalid_format(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_data(write_file(content, name))


def test_size_limit_applies_after_decompression(write_file, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read_data(write_file(gzip.compress(b"1,2\n" * 1000), "data.csv.gz"))


def test_weights_stay_aligned_with_rows(write_file):
    path = write_file("x,y,w\n" + "".join(f"{k},{2 * k},{k}\n" for k in range(9)))
    data = load_data(path, weights="W")
    assert (data.variables, data.target) == (("x",), "y")
    assert data.train_weights.tolist() == data.train.inputs[0].tolist()
    assert data.test_weights.tolist() == data.test.inputs[0].tolist()
    assert "Rows dropped for a weight of 0: 1." in data.notes
    assert load_data(path, weights="w", test=write_file("y,x\n1,2\n", "t.csv")).test_weights is None
    held_out = load_data(path, weights="w", test=write_file("w,y,x\n3,1,2\n", "t.csv"))
    assert held_out.test_weights.tolist() == [3]
    with pytest.raises(InputError, match=r"line 2: column 2 \('b'\) holds -2, but a weight"):
        load_data(write_file(CLEAN), weights="b")
