"""`reproduce`: run a paper's study, test its claims, and store the results."""

import platform
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jaxgp
from jaxgp.api.searches import parse_execution_options
from jaxgp.base.errors import require, require_choice, require_range
from jaxgp.engine.devices import describe_devices
from jaxgp.papers.study import SAN_MATEO, Findings, Request, convert_to_json
from jaxgp.report.document import Block, Code, Document, Heading, Table, Text
from jaxgp.report.saving import save
from jaxgp.report.terminal import markdown
from jaxgp.sampling.counter import MAX_SAMPLES
from jaxgp.storage.csv_tables import write_csv
from jaxgp.storage.directory import (
    MANIFEST,
    create_manifest,
    lock_experiment,
    open_atomic,
    write_json,
)
from jaxgp.storage.journal import MAX_RUNS

DEFAULT_SAMPLE_COUNT, QUICK_SAMPLE_COUNT = 10**9, 10**7
QUICK_NOTE = (
    "This is a quick run. It has few runs, so its intervals are wide, and a verdict of "
    '"cannot tell" means that the full study is needed.'
)


class Paper(NamedTuple):
    """A study's defaults. `module`, in this package, defines `run_study(request) -> Findings`."""

    module: str
    runs: int
    quick_runs: int
    has_ants: bool = False
    has_samples: bool = False


PAPERS = {
    "lang": Paper("lang.report", 1000, 50, has_samples=True),
    "wilson-heywood": Paper("wilson_heywood.report", 100, 5, has_ants=True),
    "koza-ants": Paper("koza_ants", 100, 2, has_ants=True),
    "goldman-punch": Paper("goldman_punch", 50, 50),
}


@dataclass(frozen=True)
class Study:
    """The result of `reproduce`.

    Attributes:
        device: The devices that ran the experiments.
        documents: The report on each paper.
        papers: Each paper's settings, main statistics and verdicts, as JSON data.
    """

    device: str
    documents: list[Document]
    papers: dict[str, dict[str, Any]]

    def as_dict(self) -> dict[str, Any]:
        """Convert the study to JSON data.

        Returns:
            `device` and `papers`, by name.
        """
        return {"device": self.device, "papers": self.papers}


def reproduce(
    paper: str | None = None,
    *,
    quick: bool = False,
    runs: int | None = None,
    samples: int | None = None,
    trail: Any = None,
    seed: int = 0,
    **execution: Any,
) -> Study:
    """Replicate a published experiment, and test its claims.

    Args:
        paper: "lang", "wilson-heywood", "koza-ants" or "goldman-punch". By default, all four.
        quick: Whether to run a reduced study, whose intervals are wider.
        runs: The number of runs per cell. The default depends on `paper` and `quick`.
        samples: The number of random circuits in Lang's study.
        trail: The ants' trail. By default San Mateo, or the built-in trail if San Mateo has not
            been downloaded.
        seed: The seed of every experiment.
        **execution: Execution options, such as `out` and `max_time`. `shard` is not supported.

    Returns:
        The reports, statistics and verdicts.

    Raises:
        InputError: If an option is invalid or does not apply to `paper`, or `out` contains a
            different or larger study.
        Stopped: If `max_time` or a signal ends the study early. The same call resumes it.
    """
    options = parse_execution_options(execution, "reproduce")
    require(
        options.shard is None, "a study cannot be sharded, as its verdicts need all of its runs"
    )
    _validate_options(paper, runs, samples, trail, seed)
    names = list(PAPERS) if paper is None else [paper]
    trail = _resolve_trail(trail) if any(PAPERS[name].has_ants for name in names) else None
    sample_count = int(samples or (QUICK_SAMPLE_COUNT if quick else DEFAULT_SAMPLE_COUNT))
    request = Request(0, sample_count, trail, bool(quick), int(seed), options)
    study = Study(describe_devices(options.get_devices()), [], {})
    with ExitStack() as stack:
        if paper is None:
            manifest = create_manifest(
                "study", {"paper": "all", **_get_identity_settings(request, True)}, study.device
            )
            stack.enter_context(_lock_study(options.out, manifest))
        for name in names:
            out = options.out if paper or options.out is None else Path(options.out) / name
            run_count = int(runs or (PAPERS[name].quick_runs if quick else PAPERS[name].runs))
            _run_paper_study(
                study, name, replace(request, runs=run_count, execution=replace(options, out=out))
            )
        if paper is None:
            manifest["device"] = request.device
    return replace(study, device=request.device)


def _validate_options(paper: str | None, runs: Any, samples: Any, trail: Any, seed: Any) -> None:
    if paper is not None:
        require_choice("paper", paper, PAPERS)
        chosen = PAPERS[paper]
        require(samples is None or chosen.has_samples, f"samples is for lang: {paper} draws none")
        require(trail is None or chosen.has_ants, f"trail is for the ants: {paper} has none")
    if runs is not None:
        require_range("runs", runs, 1, MAX_RUNS)
    if samples is not None:
        sample_count = (
            int(samples) if isinstance(samples, float) and samples.is_integer() else samples
        )
        require_range("samples", sample_count, 1, MAX_SAMPLES)
    require_range("seed", seed, 0, 2**64 - 1)


def _resolve_trail(trail: Any) -> Any:
    # Imported lazily, because the circuit studies must not depend on the ants package.
    from jaxgp.ants.catalogue import DEFAULT_TRAIL, is_available, load_trail

    default = SAN_MATEO if is_available(SAN_MATEO) else DEFAULT_TRAIL
    return load_trail(default if trail is None else trail)


def _get_trail_notes(request: Request) -> list[str]:
    """Return notes on the rules of `request.trail`, or [] if `request.is_san_mateo`."""
    from jaxgp.ants.notes import format_trail_notes

    if request.is_san_mateo:
        return []
    return format_trail_notes([(request.trail.name, request.trail.rules)])


def _get_identity_settings(request: Request, has_ants: bool) -> dict[str, Any]:
    """Return the settings that must be unchanged for a study to resume."""
    if not has_ants:
        return {"seed": request.seed}
    checksum = jaxgp.ant_cell(request.trail).task.checksum
    return {"seed": request.seed, "trail": request.trail.name, "checksum": checksum}


@contextmanager
def _lock_study(out: Path | str | None, manifest: dict[str, Any]) -> Iterator[None]:
    """Lock `out`, if it is given, and mark the study complete on a normal exit."""
    if out is None:
        yield
        return
    with lock_experiment(Path(out), manifest) as stored:
        # Compare with the manifest, because the stored runs of a larger study may be deleted.
        for name in ("runs", "samples"):
            if stored and stored.get("complete") and name in manifest:
                require(
                    manifest[name] >= stored[name],
                    f"{out} holds a study of {stored[name]:,} {name}: "
                    "ask for as many or more, or choose another directory",
                )
        yield
        write_json(Path(out) / MANIFEST, manifest | {"complete": True})


def _run_paper_study(study: Study, name: str, request: Request) -> None:
    """Run the study of the paper `name`, save its report, and add its results to `study`."""
    paper, out = PAPERS[name], request.execution.out
    settings = _get_identity_settings(request, paper.has_ants) | {"runs": request.runs}
    settings |= {"samples": request.samples} if paper.has_samples else {}
    manifest = create_manifest("study", {"paper": name, **settings}, study.device)
    with _lock_study(out, manifest):
        findings = import_module(f"jaxgp.papers.{paper.module}").run_study(request)
        manifest["device"] = request.device
        notes = _get_trail_notes(request) if paper.has_ants else []
        document = _build_document(findings, manifest, request.quick, notes)
        if out is not None:
            _save_study(document, findings, Path(out))
    verdicts = [verdict._asdict() for verdict in findings.verdicts]
    study.documents.append(document)
    study.papers[name] = convert_to_json(
        {"title": document.title, "quick": request.quick, **settings, **findings.statistics}
        | {"verdicts": verdicts}
    )


def _build_document(
    findings: Findings, manifest: dict[str, Any], quick: bool, notes: list[str]
) -> Document:
    options = [name for name in ("runs", "samples", "trail", "seed") if name in manifest]
    command = ["jaxgp", "reproduce", manifest["paper"]]
    if quick:
        command.append("--quick")
    command += [argument for name in options for argument in (f"--{name}", str(manifest[name]))]
    versions = manifest["versions"]
    hardware = (
        f"Device: {manifest['device']} ({platform.system()}, {platform.machine()}), with jaxgp "
        f"{versions['jaxgp']}, JAX {versions['jax']} and Python {versions['python']}."
    )
    verdicts: list[Block] = [
        Text(f"{verdict.outcome.upper()}: {verdict.claim} {verdict.evidence}")
        for verdict in findings.verdicts
    ]
    blocks = [
        Text(f"{findings.summary} Intervals, in brackets, are 95%."),
        *map(Text, notes),
        Code(shlex.join(command)),
        Text(hardware),
        *findings.blocks,
        Heading("Verdicts"),
        *verdicts,
    ]
    if quick:
        return Document(f"{findings.title} (quick run)", [Text(QUICK_NOTE), *blocks])
    return Document(findings.title, blocks)


def _save_study(document: Document, findings: Findings, directory: Path) -> None:
    save(document, directory)
    verdicts = Table("", ("key", "claim", "outcome", "evidence"), findings.verdicts, "verdicts")
    for table in (verdicts, *findings.csv_tables):
        write_csv(directory / f"{table.name}.csv", table.header, table.rows)
    with open_atomic(directory / "README.md") as file:
        file.write(markdown(document))


def get_default_directory(paper: str | None, settings: dict[str, Any]) -> Path:
    """Return the default output directory, whose name encodes `paper` and `settings`."""
    parts = [paper or "papers"]
    if settings.get("quick"):
        parts.append("quick")
    parts += [
        f"{name}-{settings[name]}" for name in ("runs", "samples", "seed") if name in settings
    ]
    if "trail" in settings:
        parts.append(Path(settings["trail"]).stem)
    if paper not in PAPERS or PAPERS[paper].has_ants:
        parts += [x.name for x in jaxgp.list_trails() if x.published and x.available]
    return Path("jaxgp-output") / "_".join(parts)
