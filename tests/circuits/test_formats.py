import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgp.base.errors import InputError
from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import make_indexed_names, unpack_rows


@pytest.fixture
def load_table(tmp_path):
    def load_text(extension, text, **options):
        path = tmp_path / f"table.{extension}"
        path.write_bytes(text.encode())
        return load_target(str(path), **options)

    return load_text


def format_columns(table):
    """Format each output of `table` as a string, with row 0 first."""
    on, care = unpack_rows(table.on, table.rows), unpack_rows(table.care, table.rows)
    return ["".join("-01"[value] for value in output) for output in on.astype(int) + care]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,y\n0,0,0\n1,0,1\n0,1,x\n1,1,0\n",
        "\ufeffa;b;y\r\n1;1;0\r\n\r\n;;\r\n0;1;-\r\n1,0;0,0;1,0\r\n0;0;0",
        "a\tb\ty\nFALSE\tfalse\tFalse\nTRUE\tFALSE\tTRUE\nFALSE\tTRUE\tX\nTRUE\tTRUE\tFALSE\n",
        'My table, v2,\nInputs,,Output\n"a", "b" ,y\n"0","0","0"\n1.0, 0.0e+00 ,1\n0,1,x\n1,1,0\n',
        "a b  y\nF F  F\nT F  T\nF T  \N{EN DASH}\nT T  F\n",
        "| a | b | y |\n| 0 | 0 | 0 |\n| 1 | 0 | 1 |\n| 0 | 1 | - |\n| 1 | 1 | 0 |\n",
        ",a,b,y\n0,0,0,0\n1,1,0,1\n2,0,1,x\n3,1,1,0\n",
        ",a,,b,y,Notes,\n,0,,0,0\n# a comment\n,1,,0,1,the only one,\n,0,,1,x,,\n,1,,1,0,,\n",
        "a,b,y\n0,0,0\n1,0,1\n1,0,1\nx,1,x\n1,1,0\n",
        "Lab, second week, task two\na,b,y\n0,0,0\n1,0,1\n0,1,x\n1,1,0\n",
        "My first gate\na b y\n0 0 0 # at rest\n1 0 1\n#0 1 1\n0 1 x\n// the end\n1 1 0\n",
        '# a 3" switch, a lamp\n# a,b,y\n0,0,0\n1,0,1 # lit\n# 1,1,1\n0,1,x\n1,1,0\n',
        "#;a;b;y;comment\n1;0;0;0;-\n2;1;0;1;-\n3;0;1;x;-\n4;1;1;0;-\n",
        "a,b,Minterm,y\n0,0,0e+00,0\n1,0,1e+00,1\n0,1,2e+00,x\n1,1,3e+00,0\n",
        "Zeile,a,b,y\n1,0,0,0\n2,1,0,1\n3,0,1,x\n4,1,1,0\n",
        "minterm,a,b,y,notes\nm0,0,0,0,off, as it starts\nm1,1,0,1\nm3,1,1,0,1\n",
        "a b y notes\n0 0 0 nothing is pressed at all\n1 0 1\n0 1 x 1 of 2\n1 1 0\n",
        "## Lamp\n\n| # | `a` | **b** | y |\n|-|:-:|-|-|\n|0|0|0|0|\n|1|1|0|**1**|\n|3|1|1|0|\n"
        "\nThe lamp is lit by a alone.\n",
        "+---+---+---+\n| a | b | y |\n+===+===+===+\n| 0 | 0 | 0 |\n| 1 | 0 | 1 |\n| 1 | 1 | 0 |",
        "a,b,y\n0,0,0\n1,0,1\na,b,y\n0,1,x\n1,1,0\n",
        'a,b,y,notes\n0,0,0,"off,\n# at first\n"\n1,0,1\n1,1,0\n"Lit by a\nand nothing else."\n',
    ],
)
def test_csv_dialects_parse_to_the_same_table(load_table, text):
    table = load_table("CSV", text)
    assert (table.input_names, table.output_names) == (("a", "b"), ("y",))
    assert format_columns(table) == ["01-0"]
    assert "The last column, 'y', is the output; --outputs names others." in table.notes


def format_masks(table):
    """Format the input names, then each output's on-set and any don't-cares in hexadecimal."""
    words = [*table.input_names]
    for output in table.describe()["outputs"]:
        dont_cares = ~int(output["care"], 16) % 2**table.rows
        words.append(
            f"{output['name']}={output['on']}" + (f"/{dont_cares:x}" if dont_cares else "")
        )
    return " ".join(words)


def make_csv(header, rows):
    """Make CSV text from `rows` such as `01_1`, where `_` is an empty cell."""
    return "\n".join([header, *(",".join(row).replace("_", "") for row in rows.split())])


SUBTRACTOR = "00000 00111 01011 01101 10010 10100 11000 11111"
FULL, INCOMPLETE = (
    make_csv("m,s,bin,d,bout", SUBTRACTOR),
    make_csv("m,s,bin,d,bout", SUBTRACTOR[:-6]),
)
OUTPUTS_FIRST = make_csv("bout,d,bin,s,m", SUBTRACTOR[::-1])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (FULL, {}, "m s bin d=96 bout=d4"),
        (FULL + "\n0,0,1,1,1", {}, "m s bin d=96 bout=d4"),
        (FULL, {"outputs": "d"}, "m s bin d=96"),
        (FULL, {"outputs": "bout"}, "m s bin bout=d4"),
        (FULL, {"outputs": "bout,d"}, "m s bin bout=d4 d=96"),
        (FULL, {"inputs": 4}, "m s bin d bout=9440/6996"),
        (INCOMPLETE, {}, "m s bin d bout=1440/e996"),
        (INCOMPLETE, {"inputs": 3}, "m s bin d=16/80 bout=54/80"),
        (INCOMPLETE, {"inputs": 3, "outputs": "bout"}, "m s bin bout=54/80"),
        (INCOMPLETE, {"outputs": "d"}, "m s bin d=16/80"),
        (OUTPUTS_FIRST, {"outputs": "d"}, "bin s m d=96"),
        (make_csv("0,0,0,0,0", SUBTRACTOR[6:]), {}, "x0 x1 x2 y0=96 y1=d4"),
        (make_csv("0,0,0,0,0", SUBTRACTOR[6:]), {"outputs": "x3,y0"}, "x0 x1 x2 x3=96 y0=d4"),
        (make_csv("hi,lo,code,any", "00x0 0101 1x11"), {}, "hi lo code=a/1 any=e"),
        (make_csv("a,y,b", "000 110 011 101"), {"outputs": "y"}, "a b y=6"),
        (make_csv("a,b,,c,,y", "00_0_0 01_0_1 10_1_1 11_1_0"), {}, "a b c=a y=6"),
        # Tables that list only the on-set or only the off-set.
        (make_csv("a,b,y", "011 101"), {}, "a b y=6"),
        (make_csv("a,b,c,y", "0011 0101 1001 1111"), {"outputs": "y"}, "a b c y=96"),
        (make_csv("a,b,y", "111 10x"), {}, "a b y=8/2"),
        (make_csv("a,b,y", "111 xxx"), {}, "a b y=8/7"),
        (make_csv("a,b,y", "110"), {}, "a b y=7"),
        # The export formats of Digital and Logic Friday.
        (make_csv("a,b,,u,v", "0X_10 X0_01"), {}, "a b u=5 v=3"),
        (make_csv("a,b,,u,v", "0X_10 X0_01"), {"outputs": "v"}, "a b v=3"),
        (make_csv("a,b,c,,y", "001_1 010_1 100_1 111_1"), {}, "a b c y=96"),
        (make_csv("a,b,,u,v", "00_00 01_10 10_01"), {}, "a b u=4/8 v=2/8"),
        # The export formats of Logisim.
        ("# Hints: don't\n\na b | u v\n~~~~~~~~~\n0 - | 1 0\n1 0 | 0 1\n", {}, "a b u=5/8 v=2/8"),
        ("a b|y\n0 0|1\n1 1|0\n", {}, "a b y=1/6"),
        ("s d[1..0] | y\n0 1- | 1\n1 00 | 0\n", {}, "s d[1] d[0] y=44/b9"),
        ("n[1..0] | q[1..0]\n00 | 01\n10 | 1x\n", {}, "n[1] n[0] q[1]=2/c q[0]=1/e"),
        (make_csv('"n[1..0]",,"|","q[1..0]",', "0-|01 10|10"), {}, "n[1] n[0] q[1]=2/8 q[0]=5/8"),
        # Column names that resemble comments, row indices or data.
        (make_csv("RD#,WR #,CS#", "001 011 101 110"), {}, "RD# WR # CS#=7"),
        (make_csv("row,b,note", "000 010 100 111"), {}, "row b note=8"),
        (make_csv("Row,a,y", "001 110"), {}, "a y=1"),
        (make_csv("2,1,y", "000 010 100 111"), {}, "2 1 y=8"),
        ("A gate\n# two inputs, one output, no names\n0,1\n1,0", {}, "x0 y0=1"),
    ],
)
def test_input_columns_are_inferred_from_file(load_table, text, options, expected):
    assert format_masks(load_table("csv", text, **options)) == expected


def test_notes_report_inferences(load_table):
    assert (
        load_table("csv", FULL).notes[0].startswith("The inputs are m, s, bin, as they list every")
    )
    assert (
        load_table("csv", "a,b,y\n1,1,1").notes[-1]
        == "3 of the 4 rows are left out, so they are 0."
    )
    assert not load_table("csv", FULL, outputs="d,bout").notes


def test_ambiguous_input_columns_are_rejected(load_table):
    with pytest.raises(InputError, match="give their number with --inputs"):
        load_table("csv", make_csv("a,b,u,v,w", "00101 01011 10110"), outputs="v")
    with pytest.raises(InputError, match="--inputs must be from 1 to 4, not 5"):
        load_table("csv", FULL, inputs=5)


FRAGMENTS = [*'01x,,; |\n\n#"\t-', "a", "b[1..0]", "notes", "row", "2", "01", "a few words"]


@settings(max_examples=300)
@given(st.sampled_from([FULL, "n[1..0] | y\n~~~\n00 | 1\n1- | 0", "0,1\n1,0", ""]), st.data())
def test_corrupt_csv_loads_or_raises_single_line_error(tmp_path_factory, text, data):
    offset, path = data.draw(st.integers(0, len(text))), tmp_path_factory.getbasetemp() / "bad.csv"
    corruption = "".join(data.draw(st.lists(st.sampled_from(FRAGMENTS), max_size=12)))
    path.write_text(text[:offset] + corruption + text[offset + 1 :])
    try:
        assert load_target(path).care.shape[0] >= 1
    except InputError as error:
        assert "bad.csv" in str(error) and "\n" not in str(error)


def test_wide_row_may_end_in_a_comment(load_table):
    names = [f"c{k}" for k in range(200)]
    text = f"a {' '.join(names)} notes\n{'0 ' * 201}idle\n{'1 ' * 201}"
    assert format_columns(load_table("txt", text)) == ["01"] * 200


def test_csv_selects_outputs_by_name_and_missing_rows_are_dont_cares(load_table):
    table = load_table("csv", "Sum,a,carry,b\n0,1,1,1\n1,0,0,1\n", outputs=["carry", "sum"])
    assert (table.input_names, table.output_names) == (("a", "b"), ("carry", "Sum"))
    assert format_columns(table) == ["--01", "--10"]
    assert table.notes == ("2 of the 4 rows are left out, so they are don't-cares.",)


def test_csv_header_may_contain_boolean_literals_or_be_absent(load_table):
    assert load_table("csv", "x,t,f\nT,-,T\nF,-,F\n").input_names == ("x", "t")
    table = load_table("csv", "0,1\n1,0\n")
    assert format_columns(table) == ["10"]
    assert "no header" in table.notes[0]


@pytest.mark.parametrize(
    ("kind", "expected"),
    {"f": "0101", "fd": "010-", "fr": "01-1", "fdr": "01--", "r": "0111", "dr": "011-"}.items(),
)
def test_pla_type_determines_on_off_and_dont_care_sets(load_table, kind, expected):
    text = f".i 2\n.o 1\n.type {kind}\n1- 1\n11 -\n00 0\n01 ~\n"
    assert format_columns(load_table("pla", text)) == [expected]


def test_pla_parser_accepts_nonstandard_syntax(load_table):
    text = "Two gates\n.I 2 # inputs\n.O 2\n.ILB a, b\n.p 3\n1 2|4\n\t0\nx1,01\n.END\nThanks"
    table = load_table("pla", text)
    assert (table.input_names, format_columns(table)) == (("a", "b"), ["0101", "0011"])
    assert table.notes == (
        "Line 1 is taken for a title and skipped.",
        "The text after .end on line 9 is skipped.",
        "The file says .p 3, but its row count is 2.",
    )


@pytest.mark.parametrize("extension", ["pla", "txt", "espresso", "pla.txt"])
def test_pla_is_detected_by_keywords_and_names_may_contain_hash(load_table, extension):
    text = "# a latch\n.i 2# two\n.o 1\n.ilb OE# WE# # active low\n.ob CE#\n00 1#both\n"
    assert format_masks(load_table(extension, text)) == "OE# WE# CE#=1"


def test_all_256_outputs_are_loaded(load_table):
    table = load_table("pla", f".i 2\n.o 256\n-1 {'0' * 255}1\n00 1{'0' * 255}\n")
    assert format_columns(table) == ["1000", *["0000"] * 254, "0011"]


@pytest.mark.parametrize(
    ("extension", "text"),
    [
        ("pla", f".i 1\n.o 300\n1 {'0' * 299}1\n"),
        ("plu", f".i 1\n.o 300\n2 {'0 ' * 299}2\n"),
        ("truth", "00\n" * 299 + "10"),
        (
            "csv",
            make_csv(",".join(["x0", *make_indexed_names("y", 300)]), f"{'0' * 301} 1{'0' * 299}1"),
        ),
    ],
    ids=lambda text: text[:5],
)
def test_output_limit_applies_only_to_selected_outputs(load_table, extension, text):
    assert format_masks(load_table(extension, text, outputs="y299,y70")) == "x0 y299=2 y70=0"
    with pytest.raises(InputError, match=r"line \d+: 300 outputs, .* 256; --outputs"):
        load_table(extension, text)


def test_truth_format_lists_row_0_last(load_table):
    assert format_columns(load_table("truth", "Two gates\n\n00 10 # one\r\n1-00\n")) == [
        "0100",
        "00-1",
    ]


def test_plu_decodes_its_input_words(load_table):
    assert format_columns(load_table("plu", ".i 2\n.o 1\n.p 1\n12 10  4\n.e\n")) == ["0100"]
    assert format_columns(load_table("plu", ".i 2\n.o 1\n10 12  4294967284\n")) == ["0010"]
    assert format_columns(load_table("plu.txt", ".i 2\n.o 1\n.t 1\n10 12 4\n.e")) == ["0010"]


@pytest.mark.parametrize(
    ("extension", "text", "message"),
    [
        ("csv", "a,b,y\n0,0,1\n1,x,0\n\n1,1,1\n", "line 5: .*'y' is 1 .* 11, .* line 3"),
        ("csv", "a,b,y\n0,0,1\n0,1\n", "line 3: column 'y' is empty"),
        ("csv", "a,b,y\n0,0,1\n0,1,1,1\n", "line 3: column 4 has a value, but no name"),
        ("csv", "a,b,y\n0,0,1\n0,1,\n", "line 3: column 'y' is empty"),
        ("csv", "a,b,y\n2,3,4\n0,1,1\n", "line 2: column 'a' holds '2'"),
        ("csv", "a,b,y\n#N/A,0,1\n0,1,1\n", "line 2: column 'a' holds '#N/A'"),
        ("csv", "a,b,y\n0,0,1\n10,1,1\n", "line 3: column 'a' holds '10'"),
        ("csv", "a,a,y\n0,0,1\n", "line 1: two columns are named 'a'"),
        ("csv", "a,b,y\n", "no row of 0s and 1s"),
        ("csv", ",".join("0" * 22), "line 1: 21 inputs"),
        ("pla", ".i 2\n.o 1\n.type fr\n1- 1\n-1 0\n", "line 5: .* contradicts line 4"),
        ("pla", ".i 2\n.o 1\n0 1\n11 1\n", "line 3: the row has 2 characters"),
        ("pla", ".i 2\n.o 1\n11 1\n011 1\n", "line 4: the row has 4 characters"),
        ("pla", ".i 2\n.o 1\n1~ 1\n", "line 3: '~' is not valid there"),
        ("pla", ".i 200\n.o 1\n", "line 1: 200 inputs"),
        ("csv", make_csv("digit,a,b,c", "0110 1011 2101 3111 4001"), "column 'digit' holds '2'"),
        ("csv", "a,b,y\n0,0,1\nTRUE;TRUE;FALSE\n", "line 3: column 'a' holds 'TRUE;"),
        ("csv", make_csv("a,b,decimal", "000 011 102 113"), "column 'decimal' holds '2'"),
        ("csv", "a,notes\n0,-\n1,-\n", "a column of inputs and one of outputs"),
        ("csv", make_csv("a,b,,y", "00_0 11_1 11_0"), "line 4: .* contradicts line 3"),
        ("txt", "n[1..0] | y\n00 | 1\n1 | 0\n", "line 3: column 'n.1.' holds '1'"),
        ("pla", ".i 2\n.o 1\n.p 3\n01 1\n10 1\n", "line 3: .p declares 3 rows.* truncated"),
        ("plu", ".i 6\n.o 1\n.t 2\n0 0 0 0 0 0 0\n", "line 3: .t declares 2 rows"),
        ("pla", ".i 2\n.o 999999999999\n", "line 2: 999999999999 outputs"),
        ("pla", ".i 2\n.o 1\n.i 3\n", "line 3: .i contradicts line 1"),
        ("pla", ".i two\n.o 1\n", "line 1: .i needs the number"),
        ("pla", ".i 2\n11 1\n", "no .o line"),
        ("pla", ".i 2\n.o 1\n.ilb a\n", "line 3: 1 names for 2 columns"),
        ("pla", ".i 2\n.o 1\n.type q\n", "line 3: .type must be"),
        ("pla", ".mv 3 2 4\n", "line 1: '.mv' is not a supported keyword"),
        ("truth", "0110\n01\n", "line 2: 2 digits, but line 1 has 4"),
        ("truth", "011\n", "line 1: 3 digits"),
        ("truth", "01O1\n0110\n", "line 1: 'O' is not"),
        ("truth", "", "no line of binary digits"),
        ("plu", ".i 1\n.o 1\n2 2\n2 1\n", "line 4: .* contradicts line 3"),
        ("plu", ".i 1\n.o 1\n2\n", "line 3: the row has 1 words"),
        ("plu", ".i 1\n.o 1\n2 4294967296\n", "line 3: '4294967296' is not"),
    ],
)
def test_parse_error_reports_line_and_cause(load_table, extension, text, message):
    with pytest.raises(InputError, match=rf"table\.{extension}.*{message}"):
        load_table(extension, text)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (".ilb a[0,1] b", ("a[0,1]", "b")),
        (".ilb a[0,1],a(1,1)", ("a[0,1]", "a(1,1)")),
        (".ilb a[0,1], b; # comment", ("a[0,1]", "b")),
        (".ilb a,1 b|c", ("a,1", "b|c")),
        (".ilb,a,b", ("a", "b")),
        (".ilb a | b", ("a", "b")),
    ],
)
def test_pla_names_may_contain_separators(load_table, line, expected):
    text = f".i 2\n.o 2\n{line}\n.ob y[0,0] y[0,1]\n11 10\n00 01\n"
    table = load_table("pla", text, outputs="y[0,1]")
    assert (table.input_names, table.output_names) == (expected, ("y[0,1]",))
    assert format_columns(table) == ["1000"]


def test_comma_within_brackets_is_not_a_name_separator(load_table):
    with pytest.raises(InputError, match="line 3: 2 names for 3 columns"):
        load_table("pla", ".i 3\n.o 1\n.ilb a[0,1] b\n111 1\n")
