import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgp.ants.catalogue import load_trail, to_grid_text
from jaxgp.ants.trail import SAN_MATEO_RULES, SANTA_FE_RULES
from jaxgp.base.errors import InputError

GRID = "...\n.#.\n.##\n\n...##\n#....\n"
ECJ = "4 5\n ##\n\n.  #\n"
ECJ_AS_GRID = ".##.\n....\n...#\n....\n....\n"
SMALL = ".##.\n....\n...#\n"
JAVA = """/* int[][] old = {{1,1}};
 */
public class Two extends Trail {
    public static LinkedList<int[][]> trails;
    private final static int[][] _trail1 = {
\t{0,0,0}, // {1,1,1}
\t{0,1,0},
\t{0, 1, 1},
    };
    int[][] _trail2 = new int[][] {{0,0,0,1,1},
                                   {1,0,0,0,0}};
    void use(int[][] t) { final int[][] c = trails.removeFirst(); w = new int[W][H]; }
}
"""
SAMPLES = [
    ("a.txt", GRID, GRID, SAN_MATEO_RULES),
    ("a.trl", ECJ, ECJ_AS_GRID, SANTA_FE_RULES),
    ("A.TRL.txt", ECJ, ECJ_AS_GRID, SANTA_FE_RULES),
    ("deap.txt", ".##.\n.. S.\n...#\n", SMALL, replace(SANTA_FE_RULES, start=(1, 2))),
    ("muir.txt", "0110\n0000\n0001\n", SMALL, SANTA_FE_RULES),
    ("muir.csv", "0,1,1,0\n0,0,0,0\n0,0,0,1\n", SMALL, SANTA_FE_RULES),
    ("narrow.txt", "0 1\n1 1\n", ".#\n##\n", SANTA_FE_RULES),
    ("A.java", JAVA, GRID, SAN_MATEO_RULES),
    ("pasted.txt", JAVA, GRID, SAN_MATEO_RULES),
]
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "empty lines around": lambda text: f"\n\n{text}\n\n\n\n".encode(),
    "title": lambda text: f"My trail, v2.1\n{text}".encode(),
    "comment": lambda text: f"# My trail...\n\n{text}".encode(),
}


def write_and_load_trail(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    return load_trail(tmp_path / name)


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize(("name", "text", "grid", "rules"), SAMPLES, ids=[s[0] for s in SAMPLES])
def test_each_format_loads_in_any_encoding_and_layout(tmp_path, saved_as, name, text, grid, rules):
    trail = write_and_load_trail(tmp_path, name, SAVED_AS[saved_as](text))
    assert (to_grid_text(trail), trail.rules, trail.published) == (grid, rules, False)


def test_parts_may_be_indented_and_have_titles(tmp_path):
    text = "Part 1\n  ...\n  .#.\n  .##\n\n\nPart 2\n\n\t...##\n\t#....\n"
    assert to_grid_text(write_and_load_trail(tmp_path, "a.txt", text.encode())) == GRID


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "line 1: there is no grid"),
        ("a.txt", "Only a title\n\n", "line 1: there is no grid"),
        (
            "a.txt",
            "...\n.#\n",
            "line 2: this row has 2 squares, but the part's first row, on line 1",
        ),
        ("a.txt", "...\n.#.\n\n...\n...\n", "line 4: part 2 has no food"),
        ("a.txt", "...\n.#x\n", "line 2: unknown character 'x' in square 3"),
        ("a.txt", "oxo\n.#.\n", "line 1: unknown character 'o'"),
        ("a.txt", "..abc\n.#...\n", "line 1: unknown character 'a'"),
        ("a.txt", "...\nnote\n.#.\n", "line 2: unknown character 'n'"),
        ("a.txt", "  #\n #\n#\n", "line 1: unknown character ' '"),
        ("a.txt", "S#.\n.#S\n", "line 2: S marks another start than on line 1"),
        ("a.txt", "0 1 0\n0 2 0\n", "line 2: unknown character '2' in square 2"),
        ("a.trl", " ##\n", "line 1: a .trl file starts with its WIDTH and HEIGHT"),
        ("a.trl", "2 2\n\n ##\n", "line 3: this row reaches outside the 2 columns"),
        ("a.trl", "2 1\n #\n #\n", "line 3: this row reaches outside"),
        ("a.trl", "2 2\n\t#\n", "line 2: unknown character '\\t'"),
        ("a.trl", "2 2\n..\n", "line 1: this grid has no food"),
        ("a.trl", "900000 900000\n #\n", "line 1: a part has 1 to 1,024 rows and columns"),
        ("a.java", "class A {}", "line 1: there is no array"),
        ("a.java", "/*\n*/ int[][] a = {{0,0},\n{1}};", "line 3: this row has 1 squares"),
        ("a.java", "int[][] a = {\n{0,0},\n{1,10}};", "line 3: unknown character '10'"),
        ("a.java", "\nint[][] a = {\n{0,0},\n{1,0},\n", "line 2: this array must be rows"),
        ("a.java", "int[][] a = {{0,0}, 1, {1,0}};", "line 1: this array must be rows"),
        ("a.java", "int[][] a = {};", "line 1: this array must be rows"),
    ],
)
def test_parse_error_reports_file_line_and_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=re.escape(f"{name}, {message}")):
        write_and_load_trail(tmp_path, name, text.encode())


@given(st.sampled_from([GRID, ECJ, JAVA]), st.data())
def test_corrupt_file_loads_or_raises_single_line_error(tmp_path_factory, text, data):
    offset = data.draw(st.integers(0, len(text)))
    corrupt = text[:offset] + data.draw(st.text("#. \n01{},;", max_size=3)) + text[offset + 1 :]
    try:
        assert (
            write_and_load_trail(tmp_path_factory.mktemp("corrupt"), "a.txt", corrupt.encode()).food
            > 0
        )
    except InputError as error:
        assert "a.txt" in str(error)
        assert "\n" not in str(error)
