"""Loads, resumes, finishes and merges stored experiments.

After every step the directory can be loaded or resumed: `runs.csv` is replaced before the manifest
gets the new run counts, and the journal is deleted last.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from jaxgp.base.errors import InputError, Stopped, require
from jaxgp.core.domain import get_effort_limits
from jaxgp.storage.csv_reader import mark_missing_histories, read_tables
from jaxgp.storage.csv_tables import (
    RUNS_FILE,
    get_history_filename,
    list_table_filenames,
    write_tables,
)
from jaxgp.storage.directory import (
    FORMAT_VERSION,
    MANIFEST,
    delete_file,
    find_first_difference,
    lock_directory,
    lock_experiment,
    read_manifest,
    write_json,
)
from jaxgp.storage.journal import EMPTY_INDICES, MERGED_PART, Journal
from jaxgp.storage.leases import check_lease
from jaxgp.storage.manifest import RunsManifest
from jaxgp.storage.migrations import (
    open_journal,
    restore_devices,
    upgrade_digests,
    warn_unverified_digests,
)
from jaxgp.storage.result import CellResult, Result
from jaxgp.storage.run_parts import GenomeFormatter

JOURNAL = "journal.sqlite"
# Each process of a distributed experiment has a subdirectory here, with its own lock and journal.
PROCESSES = "processes"

type Finish = Callable[[Result, Path], None]


def load(folder: Path | str) -> Result:
    """Load a finished experiment. Neither its input files nor any user code is needed.

    Args:
        folder: The experiment's output directory.

    Returns:
        The experiment's runs and settings.

    Raises:
        InputError: If the directory has no finished experiment, or a table is invalid or
            incomplete.
    """
    directory = Path(folder)
    manifest = read_finished_manifest(directory)
    result = read_tables(directory, manifest)
    shard_index, shard_count = manifest["shard"]
    history_path = directory / get_history_filename(manifest)
    for cell in result.cells:
        message = f"of {cell.label!r} are missing; its command restores them"
        run_count = 0
        for rows in cell.iter_pages(fields=["numbers", "events"]):
            run_count += (rows.runs % shard_count == shard_index).sum()
            is_incomplete = mark_missing_histories(directory, manifest, cell, rows).any()
            require(
                not (is_incomplete and history_path.exists()), f"{history_path}: runs {message}"
            )
        expected_count = len(range(shard_index, cell.settings["runs"], shard_count))
        require(run_count == expected_count, f"{directory / RUNS_FILE}: runs {message}")
        for name, runs in _find_incomplete_details(cell).items():
            path = directory / f"{name}.csv"
            require(not (len(runs) and path.exists()), f"{path}: rows {message}")
    return result


def _find_incomplete_details(cell: CellResult) -> dict[str, np.ndarray]:
    """Map each of the cell's detail tables to the runs with missing rows."""
    if not cell.details or not any(len(rows.runs) for rows in cell.iter_pages(fields=["numbers"])):
        return {}
    runs, evaluations = cell.column("run"), cell.column("evaluations")
    return {
        name: details.find_incomplete_runs(runs, evaluations)
        for name, details in cell.details.items()
    }


def _copy_complete_runs(directory: Path, result: Result, journal: Journal) -> None:
    """Copy the runs of `result` to `journal`, except those with missing histories or details."""
    for index, cell in enumerate(result.cells):
        incomplete_runs = np.concatenate([EMPTY_INDICES, *_find_incomplete_details(cell).values()])
        for rows in cell.iter_pages():
            is_incomplete = mark_missing_histories(directory, result.manifest, cell, rows)
            is_incomplete |= np.isin(rows.runs, incomplete_runs)
            journal.add_rows(index, MERGED_PART, rows.select_runs(~is_incomplete))
        for details in cell.details.values():
            details.copy_to_journal(journal)


def read_finished_manifest(directory: Path) -> RunsManifest:
    """Read the manifest in `directory`. Raise `InputError` unless its runs are finished."""
    manifest = read_manifest(directory)
    require(manifest["kind"] == "runs", f"{directory} holds a {manifest['kind']}, not runs")
    require(
        (directory / RUNS_FILE).is_file(),
        f"{directory}: not finished; run its command again to resume",
    )
    return manifest


def _list_run_counts(manifest: RunsManifest) -> list[int]:
    return [cell["runs"] for cell in manifest["cells"]]


def run_stored_experiment(
    directory: Path,
    manifest: RunsManifest,
    complete: Callable[[Journal], None],
    finish: Finish | None,
    formatters: Sequence[GenomeFormatter] = (),
) -> Result:
    """Start, resume or extend the experiment in `directory`.

    Args:
        directory: The output directory.
        manifest: The manifest of the requested experiment.
        complete: Adds the missing runs to a journal.
        finish: Called with the result and `directory` before the lock is released.
        formatters: For each cell, converts the journal's genomes to text.

    Returns:
        The finished experiment.

    Raises:
        InputError: If the directory is unwritable, or has another experiment or more runs.
    """
    with lock_experiment(directory, manifest) as stored:
        result = _load_finished_result(directory, manifest)
        if result is None:
            table_stats = _read_table_stats(directory, manifest)
            with (
                _delete_empty_experiment_on_error(directory),
                _open_resumed_journal(directory, manifest, stored) as journal,
            ):
                complete(journal)
                journal.commit()
                require(
                    _read_table_stats(directory, manifest) == table_stats,
                    f"{directory}: a table was changed while the experiment ran; the runs are "
                    "stored, and the same command reads the table again and finishes",
                )
                result = _write_result(directory, manifest, journal, formatters)
        if finish:
            finish(result, directory)
        return result


def _load_finished_result(directory: Path, manifest: RunsManifest) -> Result | None:
    """Return the stored result, or None if work remains. Raise if `manifest` has fewer runs."""
    if not (directory / RUNS_FILE).exists():
        write_json(directory / MANIFEST, manifest)
        return None
    stored = read_manifest(directory)
    has_work = (directory / JOURNAL).exists()
    for stored_cell, cell in zip(stored["cells"], manifest["cells"], strict=True):
        require(
            cell["runs"] >= stored_cell["runs"],
            f"{directory} holds {stored_cell['runs']:,} runs: ask for as many or more, or choose "
            "another directory",
        )
        has_work |= cell["runs"] > stored_cell["runs"]
        has_work |= get_effort_limits(cell) != get_effort_limits(stored_cell)
    if has_work or not all((directory / name).exists() for name in list_table_filenames(manifest)):
        return None
    try:
        return load(directory)
    except InputError:
        return None


def _read_table_stats(directory: Path, manifest: RunsManifest) -> list[tuple[int, int]]:
    paths = (directory / name for name in list_table_filenames(manifest))
    return [(path.stat().st_mtime_ns, path.stat().st_size) for path in paths if path.exists()]


@contextmanager
def _open_resumed_journal(
    directory: Path, manifest: RunsManifest, stored: RunsManifest | None
) -> Iterator[Journal]:
    """Open the directory's journal, and add the runs in its tables and per-process journals."""
    has_tables = (directory / RUNS_FILE).exists()
    finished_runs = read_tables(directory, manifest, reject_edits=True) if has_tables else None
    with closing(open_journal(directory / JOURNAL)) as journal:
        merge_process_journals(directory, journal)
        if finished_runs:
            journal.delete_merged_runs()
            _copy_complete_runs(directory, finished_runs, journal)
        del finished_runs
        if stored:
            restore_devices(journal, stored)
        if stored and has_tables:
            # An earlier release must not open the journal, which has the current format.
            write_json(directory / MANIFEST, stored | {"format": FORMAT_VERSION})
        journal.commit()
        yield journal


@contextmanager
def _delete_empty_experiment_on_error(directory: Path) -> Iterator[None]:
    """On an exception, delete an empty journal, and the manifest too unless `runs.csv` exists."""
    try:
        yield
    except Stopped:
        raise
    except Exception:
        if (directory / JOURNAL).exists() and not (directory / PROCESSES).exists():
            with closing(open_journal(directory / JOURNAL)) as journal:
                is_empty = journal.is_empty()
            if is_empty:
                delete_file(directory / JOURNAL)
            if is_empty and not (directory / RUNS_FILE).exists():
                delete_file(directory / MANIFEST)
        raise


def merge_process_journals(directory: Path, journal: Journal) -> None:
    """Move the contents of a distributed experiment's per-process journals into `journal`."""
    if not (directory / PROCESSES).is_dir():
        return
    for process_directory in sorted((directory / PROCESSES).glob("[0-9]*/")):
        with lock_directory(process_directory):
            if (path := process_directory / JOURNAL).exists():
                with closing(open_journal(path)) as source:
                    journal.merge_journal(source)
                delete_file(path)
    check_lease(directory / PROCESSES)
    shutil.rmtree(directory / PROCESSES, ignore_errors=True)


def _write_result(
    directory: Path, manifest: RunsManifest, journal: Journal, formatters: Sequence[GenomeFormatter]
) -> Result:
    """Write the tables and the manifest, and delete the journal unless it has pending work."""
    manifest = manifest | {"device": journal.get_devices() or manifest["device"]}
    write_tables(directory, Result(manifest, journal, formatters))
    has_pending_work = journal.has_pending_work(_list_run_counts(manifest))
    write_json(directory / MANIFEST, manifest)
    result = Result(read_manifest(directory), journal.create_temporary_copy(), formatters)
    journal.close()
    if not has_pending_work:
        delete_file(directory / JOURNAL)
    return result


def merge_shards(directories: Sequence[Path], out: Path, finish: Finish) -> Result:
    """Merge the shards of an experiment into the result that a single job would have stored.

    Args:
        directories: The directory of every shard. They are not modified.
        out: The output directory.
        finish: Called with the result and `out` before the lock is released.

    Raises:
        InputError: If a shard is missing, duplicated, unfinished or of another experiment.
    """
    manifest = _merge_manifests(directories)
    with closing(Journal()) as merged_journal:
        cells_by_shard = {}
        for directory in directories:
            shard = load(directory)
            _copy_runs(shard, merged_journal)
            cells_by_shard[shard.manifest["shard"][0]] = shard.manifest["cells"]
        # A stored problem may describe the best run, so it comes from the shard with that run.
        for index, cell in enumerate(Result(manifest, merged_journal).cells):
            best_shard = cells_by_shard[cell.best["run"] % len(directories)]
            cell.settings["problem"] = best_shard[index]["problem"]

        def add_merged_runs(journal: Journal) -> None:
            _copy_runs(Result(manifest, merged_journal), journal)
            journal.record_devices(manifest["device"])

        return run_stored_experiment(out, manifest, add_merged_runs, finish)


def _copy_runs(result: Result, journal: Journal) -> None:
    for index, cell in enumerate(result.cells):
        for rows in cell.iter_pages():
            journal.add_rows(index, MERGED_PART, rows)
        for details in cell.details.values():
            details.copy_to_journal(journal)


def _merge_manifests(directories: Sequence[Path]) -> RunsManifest:
    require(directories, "name the directories of the shards to merge")
    manifests = [read_finished_manifest(directory) for directory in directories]
    first = manifests[0]
    shard_count = first["shard"][1]
    # Some shards may have been resumed by this release, and others finished by an earlier one.
    for manifest in manifests:
        warn_unverified_digests(directories[0], upgrade_digests(first, manifest))
    shards: dict[int, Path] = {}
    for directory, manifest in zip(directories, manifests, strict=True):
        warn_unverified_digests(directory, upgrade_digests(manifest, first))
        index, count = manifest["shard"]
        require(
            count == shard_count,
            f"{directory} is one of {count} shards, but {directories[0]} is one of {shard_count}",
        )
        difference = find_first_difference(first, manifest | {"shard": first["shard"]})
        require(
            not difference,
            f"{directory} is not of the experiment in {directories[0]} ({difference})",
        )
        require(
            _list_run_counts(manifest) == _list_run_counts(first),
            f"{directory} and {directories[0]} have different numbers of runs: extend the smaller",
        )
        if index in shards:
            raise InputError(f"{shards[index]} and {directory} are both shard {index}/{count}")
        shards[index] = directory
    missing_index = next(index for index in range(shard_count + 1) if index not in shards)
    require(
        missing_index == shard_count,
        f"shard {missing_index}/{shard_count} is missing: {len(shards)} of the {shard_count} "
        "directories are named",
    )
    devices = " + ".join(sorted({manifest["device"] for manifest in manifests}))
    device = f"{devices}, in {shard_count} shards"
    return first | {"format": FORMAT_VERSION, "shard": [0, 1], "device": device}
