"""The types of the keyword arguments of `ant` and `ant_cell`."""

from jaxgp.api.keywords import CellKeywords, ExecutionKeywords, GpKeywords, TreeKeywords


class AntCellKeywords(CellKeywords, TreeKeywords, GpKeywords, total=False):
    """The settings of an ant search with any built-in method."""

    torus: bool | None
    max_moves: int | None
    max_turns: int | None
    max_actions: int | None
    start: tuple[int, int] | None
    heading: str | None
    restart_on_eating: bool | None
    representation: str | None
    progn3: bool | None
    prior: bool | None
    states: int | None
    initial_states: int | None
    patience: int | None
    rewire_rate: float | None
    temperament: str | None
    registers: int | None
    pages: int | None
    page_size: int | None
    tournaments: int | None
    swap_rate: float | None
    bias: str | None
    bias_mutation: bool | None


class AntKeywords(AntCellKeywords, ExecutionKeywords, total=False):
    """The settings of an ant search, and its execution options."""
