import pytest

from jaxgp import InputError
from jaxgp.api.results import select_cell_indices
from jaxgp.sampling.api import parse_sizes


def test_cells_and_sizes_accept_the_same_ranges():
    assert select_cell_indices("abcdefgh", "0,2-3,5..7") == [0, 2, 3, 5, 6, 7]
    assert parse_sizes("0,2-3,5..7", 0, 7) == [0, 2, 3, 5, 6, 7]


@pytest.mark.parametrize("text", ["3-1", "1-", "-1", "1.5", "0-8", "0-999999999"])
def test_a_malformed_or_out_of_bounds_range_is_rejected(text):
    with pytest.raises(InputError, match="there is no cell"):
        select_cell_indices("abcdefgh", text)
    with pytest.raises(InputError, match="size"):
        parse_sizes(text, 0, 7)
