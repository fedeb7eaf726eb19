import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageColor

import jaxgp
from jaxgp.circuits.targets import load_target
from jaxgp.report.boxes import LEAF_COLOUR
from jaxgp.report.experiment_page import write_report
from jaxgp.report.figures import COLOURS

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("experiment")
    target = replace(load_target(232), name="<b>&", input_names=("<i>", "$", "&amp;"))
    jaxgp.circuit(target, "hill-climb", runs=8, gates=5, budget=20, out=directory)
    return directory / "report.html"


@pytest.mark.slow
def test_the_page_is_reproducible_from_the_directory(page_path, tmp_path):
    assert (
        write_report(jaxgp.load(page_path.parent), tmp_path).read_bytes() == page_path.read_bytes()
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_chromium_renders_the_escaped_name_and_the_figures(page_path, tmp_path):
    # An isolated copy cannot depend on any other file.
    isolated_page, screenshot = tmp_path / "alone.html", tmp_path / "shot.png"
    shutil.copy(page_path, isolated_page)
    command = ["chromium", *CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [
        "--window-size=1100,2400",
        f"--screenshot={screenshot}",
        "--dump-dom",
        isolated_page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()

    assert "<h1>&lt;b&gt;&amp; hill-climb</h1>" in dom
    assert "&lt;i&gt;, $, &amp;amp;" in dom
    assert not {"b", "i", "script", "a", "link"} & set(
        re.findall(r"<(\w+)", re.sub('".*?"', "", dom))
    )
    pixels = np.array(Image.open(screenshot).convert("RGB"))
    for colour in (COLOURS[0], LEAF_COLOUR):
        assert (pixels == ImageColor.getrgb(colour)).all(axis=-1).sum() > 100
