"""The commands that `benchmark.py` times."""

from typing import NamedTuple


class Headline(NamedTuple):
    """A benchmark case that is timed against the C and DEAP baselines.

    Attributes:
        name: The label of the case's row in the report.
        command: The arguments of the `jaxgp` command.
        c_command: The name and arguments of the equivalent C program, or "" if there is none.
        deap_workload: The equivalent key of `deap_baseline.WORKLOADS`, or "" if there is none.
    """

    name: str
    command: str
    c_command: str = ""
    deap_workload: str = ""


LINEAR_ANTS = "ant --method linear --trail san-mateo --registers 8 --pages 32"
C_ANTS, C_RGAT = "ant TRAIL 20 0 1 0 0 8 32", "circuit rgat 3000000 150"
HEADLINES = [
    Headline("RGAT, Lang's billion", "sample --samples 1e9", C_RGAT),
    Headline("RGAT, a tenth of that", "sample --samples 1e8", C_RGAT),
    Headline(
        "Lang's GP", "circuit 150 --method gp --runs 40000", "circuit gp 5000 150", "circuits"
    ),
    Headline(
        "Hill climbing", "circuit 150 --method hill-climb --runs 40000", "circuit hc 2500 150"
    ),
    Headline("Linear ants, 400 runs", f"{LINEAR_ANTS} --runs 400", C_ANTS),
    Headline("Linear ants, 20 runs", f"{LINEAR_ANTS} --runs 20", C_ANTS),
    Headline(
        "GP with large trees",
        "circuit even-parity-5 --method gp --runs 4 --population 4000 --generations 50 "
        "--initialisation ramped --selection tournament --max-size 2048",
    ),
    Headline("Cartesian GP", "circuit multiplier-3 --method cgp --runs 24", "cgp multiply 3"),
    Headline("Tree ants", "ant --method tree --trail santa-fe --runs 40", deap_workload="ants"),
]


class Survey(NamedTuple):
    """A benchmark case: `command` is timed once with the `large` options and once with `small`."""

    command: str
    large: str
    small: str = "--runs 20"


SURVEY = [
    Survey("sample", "--samples 3e7", "--samples 1e6"),
    Survey("circuit even-parity-4 --method rgat", "--runs 10000"),
    Survey("circuit multiplexer-6 --method gp", "--runs 5000"),
    Survey("circuit multiplexer-6 --method gp --selection lexicase", "--runs 2500"),
    Survey("circuit multiplexer-6 --method hill-climb", "--runs 3000"),
    Survey("circuit even-parity-4 --method cgp", "--runs 150"),
    Survey("circuit even-parity-5 --method graph-climb", "--runs 100"),
    Survey("circuit multiplexer-11 --method goal-split", "--runs 5000"),
    Survey("circuit multiplier-3 --minimise", "--runs 4", "--runs 2"),
    Survey("ant --method linear", "--runs 40"),
    Survey("ant --method tree", "--runs 24 --trail los-altos"),
    Survey("ant --method tree-adf", "--runs 40 --trail santa-fe"),
    Survey("ant --method splice-climb", "--runs 300"),
    Survey("regress koza-1", "--runs 100"),
    Survey("evolve lawnmower:Lawnmower", "--runs 32"),
]
# Commands that are timed only once, with empty caches.
COLD_START_COMMANDS = ["reproduce --quick"]
