import hashlib
import os
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from jaxgp.ants.catalogue import (
    DEFAULT_TRAIL,
    download_trails,
    is_available,
    list_trails,
    load_trail,
    to_grid_text,
)
from jaxgp.ants.published_trails import SOURCES
from jaxgp.ants.trail import SAN_MATEO_RULES
from jaxgp.base.errors import InputError

# A fake San Mateo trail with the same file format and pellet count.
FAKE_TRAIL = ("int[][] a = {{" + "0," * 12 + "}" + (",{" + "1," * 12 + "}") * 8 + "};").encode()


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXGP_TRAILS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "jaxgp" / "trails"


@pytest.fixture
def local_source(tmp_path, monkeypatch):
    """Serve `FAKE_TRAIL` on a loopback port, and yield a San Mateo source with that URL."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "SanMateoTrail.java").write_bytes(FAKE_TRAIL)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/SanMateoTrail.java"
        yield replace(SOURCES["san-mateo"], url=url, sha256=hashlib.sha256(FAKE_TRAIL).hexdigest())
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "shapes", "food", "max_actions"),
    [
        ("san-mateo", [(13, 13)] * 9, 96, None),
        ("Santa Fe", [(32, 32)], 89, 600),
        ("LOS_ALTOS", [(100, 100)], 156, 3_000),
    ],
)
def test_published_trails_load_from_configured_directory(
    shared, monkeypatch, name, shapes, food, max_actions
):
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    trail = load_trail(name)
    assert [part.shape for part in trail.parts] == shapes
    assert (trail.food, trail.rules.max_actions, trail.published) == (food, max_actions, True)


@pytest.mark.parametrize("name", ["santa-fe", "los-altos"])
def test_pinned_hashes_match_published_files(shared, name):
    data = (shared / "trails" / SOURCES[name].download_name).read_bytes()
    assert hashlib.sha256(data).hexdigest() == SOURCES[name].sha256


def test_missing_trail_error_suggests_download():
    assert not is_available("san-mateo")
    with pytest.raises(InputError, match=r"jaxgp trails download.*JAXGP_TRAILS.*san_mateo\.txt"):
        load_trail("san-mateo")


def test_published_trail_with_wrong_pellet_count_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXGP_TRAILS", str(tmp_path))
    (tmp_path / "san_mateo.txt").write_text(to_grid_text(load_trail()))
    with pytest.raises(InputError, match="san-mateo has 96 pellets, but this file has 98"):
        load_trail("san-mateo")


@pytest.mark.parametrize("name", ["san-matteo", "generated-", "", "."])
def test_unknown_name_error_lists_valid_names(name):
    assert not is_available(name)
    with pytest.raises(InputError, match=r"no such trail or file; the names are foothills.*santa"):
        load_trail(name)


def test_list_trails_reports_availability():
    available = {entry.name for entry in list_trails() if entry.available}
    assert available == {DEFAULT_TRAIL, "generated-SEED", "generated-torus-SEED"}
    assert {entry.name for entry in list_trails() if entry.published} == set(SOURCES)


def test_overrides_replace_rules_and_zero_removes_a_limit():
    trail = load_trail(
        load_trail(), max_moves=0, max_turns=None, heading="East", restart_on_eating=False
    )
    expected = replace(SAN_MATEO_RULES, max_moves=None, heading="east", restart_on_eating=False)
    assert (trail.name, trail.rules) == (DEFAULT_TRAIL, expected)
    with pytest.raises(InputError, match="edge is not a rule"):
        load_trail(edge="torus")


def test_start_override_allows_food_on_default_start(tmp_path):
    path = tmp_path / "top.txt"
    path.write_text(".#.\n")
    with pytest.raises(InputError, match=r"top\.txt, part 1: there is food on the start square"):
        load_trail(str(path))
    assert load_trail(str(path), start=(0, 0)).food == 1


def test_download_is_cached_and_loadable_by_name(local_source, cache_directory, tmp_path):
    sources = {"san-mateo": local_source}
    assert download_trails(sources=sources) == {"san-mateo": cache_directory / "SanMateoTrail.java"}
    assert load_trail("san-mateo").parts[0].shape == (9, 12)
    (tmp_path / "SanMateoTrail.java").unlink()
    assert download_trails(["san-mateo"], sources)["san-mateo"].read_bytes() == FAKE_TRAIL


def test_download_with_wrong_hash_is_discarded(local_source, cache_directory):
    with pytest.raises(InputError, match="does not have the expected SHA-256"):
        download_trails(sources={"san-mateo": replace(local_source, sha256="0" * 64)})
    assert not list(cache_directory.iterdir())


def test_download_error_includes_url(local_source):
    with pytest.raises(InputError, match=r"could not save http://127\.0\.0\.1.*gone.*status 404"):
        download_trails(
            sources={"san-mateo": replace(local_source, url=local_source.url + ".gone")}
        )


class RejectingProxy(SimpleHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)


@pytest.mark.parametrize(
    "proxy", ["http://me:secret@127.0.0.1:{}", "socks9://127.0.0.1:{}", "http://me:secret@:{}"]
)
def test_proxy_error_is_not_reported_as_hash_mismatch(local_source, monkeypatch, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), RejectingProxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("https_proxy", proxy.format(server.server_port))
        source = replace(local_source, url=local_source.url.replace("http:", "https:"))
        with pytest.raises(InputError, match="check the proxy") as raised:
            download_trails(sources={"san-mateo": source})
        server.shutdown()
    assert "SHA" not in str(raised.value) and "secret" not in str(raised.value)


def test_only_published_trails_are_downloaded(local_source):
    with pytest.raises(InputError, match="foothills is not a published trail"):
        download_trails(["foothills"], {"san-mateo": local_source})
