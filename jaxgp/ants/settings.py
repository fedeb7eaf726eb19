"""Builds a trail and a `LinearSpace` from the flat settings of a search, replay or sample."""

from dataclasses import fields
from numbers import Integral
from pathlib import Path
from typing import Any

from jaxgp.ants.catalogue import DEFAULT_TRAIL, load_trail
from jaxgp.ants.linear import MAX_INSTRUCTIONS, TEMPERAMENTS, LinearSpace
from jaxgp.ants.trail import Rules, Trail
from jaxgp.base.errors import require_choice, require_range, require_type
from jaxgp.core.settings import Settings

# Linear programs of at most `LINEAR_WIDTH` instructions share one compilation.
LINEAR_WIDTH = 128


def load_trail_with_rules(trail: Any, settings: Settings) -> Trail:
    """Load `trail`, and override its rules with the settings that are fields of `Rules`."""
    trail = DEFAULT_TRAIL if trail is None else trail
    require_type("trail", trail, str | Path | Trail, "a name or a file")
    rules = {
        field.name: settings.consume_setting(field.name, None, field.type)
        for field in fields(Rules)
    }
    return load_trail(trail, **rules)


def build_linear_space(
    settings: Settings, min_width: int = 0, uses_pages: bool = True
) -> LinearSpace:
    """Build the space of linear programs.

    Args:
        settings: The settings to consume.
        min_width: The length of the longest program that the space must hold.
        uses_pages: Whether programs are drawn in pages, so that `pages` and `page_size` apply.
    """
    temperament = settings.consume_setting("temperament", TEMPERAMENTS[0])
    require_choice("temperament", temperament, TEMPERAMENTS)
    pages, page_size = LinearSpace.pages, LinearSpace.page_size
    if uses_pages:
        pages = settings.consume_setting("pages", pages)
        page_size = settings.consume_setting("page_size", page_size)
    require_range("pages", pages, 1, MAX_INSTRUCTIONS)
    require_range("page_size", page_size, 1, 32)
    registers = settings.consume_setting("registers", LinearSpace.registers)
    require_type("registers", registers, Integral, "an integer")
    width = max(LINEAR_WIDTH, pages * page_size, min_width)
    space = LinearSpace(width, pages, page_size, registers, temperament == "hyper")
    settings.constructed.append(space)
    return space
