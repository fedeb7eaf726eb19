"""Lazy re-exports of the functions that draw programs, which the domains implement."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "jaxgp",
    submod_attrs={
        "ants.animation": ["save_walk"],
        "ants.drawing": ["draw_path"],
        "circuits.drawing": ["draw_circuit"],
        "report.tree_drawing": ["draw_tree"],
    },
)
