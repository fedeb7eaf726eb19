"""The published trails: their rules, their cache directory and their download."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from jaxgp.ants.trail import SAN_MATEO_RULES, SANTA_FE_RULES, Rules
from jaxgp.base.errors import InputError, require

GITHUB = "https://raw.githubusercontent.com"
GEVA = f"{GITHUB}/udaniil/geva/63250b63dc0c2ed5eb6782774511c5d5aad34abe/GEVA/src"
ECJ = f"{GITHUB}/GMUEClab/ecj/dd6e538c0fc63edf033ab1ef0c31e80e0ac9e9c0/ecj/src/main/resources"


@dataclass(frozen=True)
class TrailSource:
    """The metadata of a published trail. Its file is named `file_name` or `download_name`."""

    description: str
    rules: Rules
    food: int
    file_name: str
    url: str
    sha256: str

    @property
    def download_name(self) -> str:
        return self.url.rpartition("/")[2]

    def find_file(self) -> Path | None:
        """Return the path of the trail's file, or None if it has not been downloaded."""
        paths = (get_trail_directory() / name for name in (self.file_name, self.download_name))
        return next((path for path in paths if path.is_file()), None)


SOURCES = {
    "san-mateo": TrailSource(
        "Koza's San Mateo trail: nine fenced parts, 96 pellets",
        SAN_MATEO_RULES,
        96,
        "san_mateo.txt",
        f"{GEVA}/FitnessEvaluation/SantaFeAntTrail/SanMateoTrail.java",
        "d511e92a10237218a19349b9aa1e4bf87bb148fb094769f8f5f030d3c9de1e1a",
    ),
    "santa-fe": TrailSource(
        "The Santa Fe trail: a 32 x 32 torus, 89 pellets, 600 actions",
        SANTA_FE_RULES,
        89,
        "santafe.trl",
        f"{ECJ}/ec/app/ant/santafe.trl",
        "71d43fe79ccc8a21fb0f830aef3dbbe8cd5852426a49884767cde3a3a99a4ded",
    ),
    "los-altos": TrailSource(
        "The Los Altos trail: a 100 x 100 torus, 156 pellets, 3,000 actions",
        replace(SANTA_FE_RULES, max_actions=3_000),
        156,
        "losaltos.trl",
        f"{ECJ}/ec/app/ant/losaltos.trl",
        "0ba186007b440157e66c7935b525526acee537716eb0fc83a7a948c6401c1536",
    ),
}


def get_trail_directory() -> Path:
    """Return the directory of published trails: JAXGP_TRAILS if set, else the download cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "jaxgp" / "trails"
    return Path(os.environ.get("JAXGP_TRAILS") or cache).expanduser()


def download_trails(
    names: Iterable[str] = (), sources: Mapping[str, TrailSource] = SOURCES
) -> dict[str, Path]:
    """Download the published trails that are not yet on this computer.

    Args:
        names: The trails to download. By default, all of them.
        sources: The metadata of each trail, by name.

    Returns:
        The path of each requested trail's file, by name.

    Raises:
        InputError: If a name is unknown, a download fails or a file has the wrong SHA-256.
    """
    requested = [name.lower() for name in names] or list(sources)
    for name in requested:
        require(name in sources, f"{name} is not a published trail; choose {', '.join(sources)}")
    return {
        name: sources[name].find_file() or _download_trail(name, sources[name])
        for name in requested
    }


def _download_trail(name: str, source: TrailSource) -> Path:
    import pooch  # Imported lazily, because offline GPU hosts often do not have pooch.

    def fetch_file(url: str, file: str, _: object) -> None:
        # A bad proxy setting raises ValueError, which is also how pooch reports a wrong hash.
        try:
            pooch.HTTPDownloader()(url, file, None)
        except (OSError, ValueError) as error:
            raise ConnectionError(None, _describe_error(error)) from error

    try:
        file = pooch.retrieve(
            source.url,
            source.sha256,
            source.download_name,
            get_trail_directory(),
            downloader=fetch_file,
        )
    except ValueError as error:
        raise InputError(
            f"{name}: the file that came from {source.url} does not have the expected SHA-256, "
            "so it was not kept; a proxy may have sent a page of its own"
        ) from error
    except OSError as error:
        raise InputError(
            f"{name}: could not save {source.url} in {get_trail_directory()} "
            f"({error.strerror or type(error).__name__}); try again, or put the file there yourself"
        ) from error
    return Path(file)


def _describe_error(error: Exception) -> str:
    """Describe `error` without its message, which may contain a proxy password."""
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP status {response.status_code}"
    if isinstance(error, ValueError) or "Proxy" in type(error).__name__:
        return f"{type(error).__name__}: check the proxy that HTTPS_PROXY or ALL_PROXY names"
    return getattr(error, "strerror", None) or type(error).__name__
