"""Builds a truth table from cubes: unordered, overlapping rows with `-` for a free input."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jaxgp.base.errors import InputError
from jaxgp.circuits.truth_table import Bits, TruthTable

Characters = NDArray[np.uint8]
# Shape (table rows, words). Bit k of a row belongs to output k.
OutputFlags = NDArray[np.uint64]
ZERO, ONE, DASH = b"01-"


def make_character_matrix(rows: Sequence[str], width: int) -> Characters:
    """Convert ASCII `rows`, each of length `width`, to a matrix of character codes."""
    return np.frombuffer("".join(rows).encode("ascii"), np.uint8).reshape(len(rows), width)


def _pack_words(bits: Bits) -> NDArray[np.uint64]:
    packed = np.packbits(bits, axis=1, bitorder="little")
    return np.ascontiguousarray(np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)])).view("<u8")


def compute_coverage(inputs: Characters, marks: Bits) -> OutputFlags:
    """Compute, for each table row, the OR of the `marks` of the cubes in `inputs` that cover it."""
    input_count = inputs.shape[1]
    words = _pack_words(marks)
    ones, free = _pack_words(inputs == ONE)[:, 0], _pack_words(inputs == DASH)[:, 0]
    flags = np.zeros((1 << input_count, words.shape[1]), np.uint64)
    np.bitwise_or.at(flags, ones[free == 0], words[free == 0])
    hypercube = flags.reshape((2,) * input_count + (-1,))
    for cube in np.flatnonzero((free != 0) & words.any(axis=1)):
        index = (slice(None) if cell == DASH else cell - ZERO for cell in inputs[cube].tolist())
        hypercube[tuple(index)[::-1]] |= words[cube]
    return flags


class Cubes:
    """The cubes of a file, with their line numbers. `cells` has the inputs and then the outputs."""

    def __init__(
        self,
        path: Path,
        input_names: Sequence[str],
        output_names: Sequence[str],
        lines: Sequence[int],
        cells: Characters,
    ) -> None:
        self.path = path
        self.lines = lines
        self.input_names, self.output_names = input_names, output_names
        self.input_cells, self.output_cells = np.split(cells, [len(input_names)], axis=1)

    def find_marked_outputs(self, symbol: int) -> OutputFlags:
        """Return, for each table row, the outputs that some covering cube sets to `symbol`."""
        return compute_coverage(self.input_cells, self.output_cells == symbol)

    def build_table(self, on: OutputFlags, care: OutputFlags, notes: Sequence[str]) -> TruthTable:
        """Build the truth table from per-row `on` and `care` flags."""
        return TruthTable.from_rows(
            self.path.stem,
            self._unpack_output_flags(on),
            self._unpack_output_flags(care),
            self.input_names,
            self.output_names,
            notes,
        )

    def build_on_off_table(
        self, notes: Sequence[str], default: int = DASH, dash_overrides: bool = False
    ) -> TruthTable:
        """Build the table in which 1 is on, 0 is off, and unlisted rows have the value `default`.

        If `default` is 0, the cubes are terms of a sum, so a 1 overrides a 0. If `dash_overrides`
        is set, a `-` output overrides both.
        """
        on = self.find_marked_outputs(ONE)
        off = self.find_marked_outputs(ZERO)
        dashes = self.find_marked_outputs(DASH)
        if default != ZERO:
            self._reject_contradiction(on & off)
        unlisted = ~(on | off | dashes).any(axis=1)
        if count := np.count_nonzero(unlisted):
            verb, value = ("is", "a don't-care") if count == 1 else ("are", "don't-cares")
            meaning = f"{'it' if count == 1 else 'they'} {verb} "
            meaning += value if default == DASH else chr(default)
            notes = [*notes, f"{count:,} of the {len(on):,} rows {verb} left out, so {meaning}."]
        if default != DASH:
            (on if default == ONE else off)[unlisted] = ~np.uint64(0)
        return self.build_table(on, (on | off) & ~dashes if dash_overrides else on | off, notes)

    def _unpack_output_flags(self, flags: OutputFlags) -> Bits:
        octets = np.ascontiguousarray(flags.astype("<u8").view(np.uint8).T)
        return np.stack([octets[k // 8] & 1 << k % 8 != 0 for k in range(len(self.output_names))])

    def _reject_contradiction(self, conflicts: OutputFlags) -> None:
        if not conflicts.any():
            return
        row = int(conflicts.any(axis=1).argmax())
        output = int(self._unpack_output_flags(conflicts[[row]]).argmax())
        inputs = "".join(str(row >> i & 1) for i in range(len(self.input_names)))
        matching = self.input_cells == make_character_matrix([inputs], len(inputs))
        covers = (matching | (self.input_cells == DASH)).all(axis=1)
        cells = self.output_cells[:, output]
        (early, early_value), (late, late_value) = sorted(
            (self.lines[int(np.argmax(covers & (cells == ord(value))))], value) for value in "01"
        )
        raise InputError(
            f"{self.path}, line {late}: output {self.output_names[output]!r} is {late_value} for "
            f"the inputs {inputs}, which contradicts line {early}, where it is {early_value}"
        )
