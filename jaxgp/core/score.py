"""The result of scoring one genome."""

from typing import Any, NamedTuple

from jaxtyping import Array, Int32

Count = Int32[Array, ""]


class Score(NamedTuple):
    """The result of evaluating one genome.

    Attributes:
        errors: The integer or float that the search minimises. NaN and infinity rank last.
        work: A count of the problem's choice, such as the number of nodes evaluated.
        details: Any further pytree of arrays, which is passed to the method.
        solved: The result of the success test. The default test is `errors == 0`.
        cases: The error on each case.
        behaviour: An array that characterises the genome, such as its outputs. Generation
            statistics count the distinct behaviours, and fall back to `cases`, then to `errors`.
    """

    errors: Any
    work: Any = 0
    details: Any = ()
    solved: Any = None
    cases: Any = None
    behaviour: Any = None
