"""Tests of the documentation: example output, relative links, and coverage of the public API.

The info string of a fenced code block determines how the block is processed:

    python          is executed, in the namespace of the page's earlier blocks
    output          is the expected output of the preceding Python block
    console         contains `$ jaxgp` commands, each followed by its expected output
    toml NAME.toml  is written to that file, as is a block of any other language with a file name

In expected output, `...` matches any text. Output marked `varies` is machine-dependent, and is not
compared. `python tests/test_docs.py PAGE` prints the actual output of the examples in PAGE.
"""

import doctest
import io
import os
import pkgutil
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from urllib.parse import unquote

import pytest
from click.testing import CliRunner

import jaxgp
from jaxgp import cli

ROOT = Path(__file__).resolve().parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
CODE_BLOCK_PATTERN = re.compile(r"^```([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
PROGRESS = re.compile(r"^\d+ s: .*\n", re.MULTILINE)
OUTPUT_SEPARATOR = "\f\n"


class Example(NamedTuple):
    """A documentation code block. `expected_output` is None if the output is not checked.

    `kind` is "python", "console", or the name of the file to which `text` is written.
    """

    kind: str
    text: str
    expected_output: str | None = None


def parse_examples(page):
    examples = []
    for info_string, text in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8")):
        kind, *extra_tokens = info_string.split() or [""]
        compared = "varies" not in extra_tokens
        if kind == "output":
            examples[-1] = examples[-1]._replace(expected_output=text if compared else None)
        elif kind == "console":
            _, *parts = COMMAND.split(text)
            for command, expected_output in zip(parts[::2], parts[1::2], strict=True):
                examples.append(Example(kind, command, expected_output if compared else None))
        elif extra_tokens:
            examples.append(Example(extra_tokens[0], text))
        elif kind == "python":
            examples.append(Example(kind, text, ""))
    return [x for x in examples if "from deap" not in x.text or find_spec("deap")]


def run_examples(page):
    """Run each example of `page` in this process, and yield its stdout and stderr as a string."""
    script = sys.modules["example"] = ModuleType("example")
    jaxgp.configure()
    for kind, text, expected_output in parse_examples(page):
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
            if kind == "python":
                exec(text, vars(script))
            elif kind == "console":
                sys.argv = shlex.split(text.replace("\\\n", ""))
                try:
                    cli.main()
                except SystemExit:
                    assert expected_output is None, output.getvalue()
            else:
                Path(kind).write_text(text, "utf-8")
        yield PROGRESS.sub("", output.getvalue())


def read_text_without_code(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_text_without_code(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    """Return a compilation cache directory that the examples of all pages share."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def options():
    """Return the option names in the `--help` of every command, `--rehearse` and `--baselines`."""
    group = cli.build_command_group()
    helps = (CliRunner().invoke(group, [name, "--help"]).output for name in group.commands)
    return {*re.findall(r"--[\w-]+", "".join(helps)), "--rehearse", "--baselines"}


@pytest.mark.slow
@parametrize_pages(filter(parse_examples, PAGES))
def test_examples_print_the_expected_output(page, tmp_path, cache_directory):
    # Use a subprocess, because the examples call jaxgp.configure().
    settings = {"PYTHONPATH": ROOT, "JAXGP_TRAILS": tmp_path, "XDG_CACHE_HOME": cache_directory}
    process = subprocess.run(
        [sys.executable, "-P", __file__, page],
        cwd=tmp_path,
        env=os.environ | {name: str(value) for name, value in settings.items()},
        capture_output=True,
        encoding="utf-8",
        timeout=900,
    )
    assert process.returncode == 0, process.stderr
    option_flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for example, actual_output in zip(
        parse_examples(page), process.stdout.split(OUTPUT_SEPARATOR), strict=True
    ):
        if example.expected_output is not None:
            matches = doctest.OutputChecker().check_output(
                example.expected_output, actual_output, option_flags
            )
            assert matches, f"{example.text}\nprints\n{actual_output}"


@parametrize_pages(MANUAL)
def test_page_introduction_contains_example_output(page):
    sections = page.read_text("utf-8").split("\n## ")
    opening = "".join(sections[: 3 if page.stem == "tutorial" else 1])
    assert re.search("^```(console|output)", opening, re.MULTILINE)


@parametrize_pages(PAGES)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(
        r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", read_text_without_code(page))
    ):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in list_anchors(target)
        ):
            broken.append(link)
    assert not broken


@parametrize_pages(MANUAL)
def test_referenced_names_files_and_options_exist(page, options):
    quoted = re.findall(r"`([^`\n]+)`", read_text_without_code(page))
    for text in quoted:
        if name := re.match(r"jaxgp(\.\w+)+", text):
            pkgutil.resolve_name(name[0])
        if re.fullmatch(r"\w+/[\w/]+\.py", text):
            assert (ROOT / "jaxgp" / text).exists() or (ROOT / text).exists(), text
    assert {text.split()[0] for text in quoted if text.startswith("--")} <= options


@pytest.mark.parametrize("package", ["", "trees", "circuits", "ants"])
def test_api_page_lists_every_public_name(package):
    quoted = re.findall(r"`(?:\w+\.)*(\w+)", read_text_without_code(ROOT / "docs" / "api.md"))
    assert not set((getattr(jaxgp, package) if package else jaxgp).__all__) - set(quoted)


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")
    print(*run_examples(Path(sys.argv[1])), sep=OUTPUT_SEPARATOR, end="")
