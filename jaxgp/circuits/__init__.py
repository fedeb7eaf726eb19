"""Boolean circuits: truth tables, gates, scoring, exact results and export."""

from jaxgp.lazy import lazy_names

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "exact": ("exact_distribution", "smallest_formulas"),
        "gates": ("Gate", "parse_gates"),
        "netlist": ("Netlist",),
        "scoring": ("Logic", "node_values", "score"),
        "table": ("TruthTable",),
    },
)
