"""Report notes on the rules and the origin of each trail."""

import re
from collections.abc import Iterable

from jaxgp.ants.trail import SAN_MATEO_RULES, SANTA_FE_RULES, Rules
from jaxgp.report.formatting import format_names

_RULE_SET_LABELS = {SAN_MATEO_RULES: " (San Mateo's)", SANTA_FE_RULES: " (Santa Fe's)"}
_TUNING_TRAIL_NAME = re.compile(r"foothills|generated-(torus-)?1?[0-9]")
_CATALOGUE_NAME = re.compile(r"foothills|generated-[-\w]+|san-mateo|santa-fe|los-altos")
_SANTA_FE_HINT = (
    " For Santa Fe's, give --edge torus --max-moves 0 --max-turns 0 --max-actions 600 "
    "--start 0,0 --heading east --no-restart."
)


def format_trail_notes(trails: Iterable[tuple[str, Rules]]) -> list[str]:
    """Format a note for each distinct `Rules` in `trails`, and one that lists tuning trails."""
    by_rules: dict[Rules, list[str]] = {}
    tuning_trails = []
    for name, rules in dict.fromkeys(trails):
        by_rules.setdefault(rules, []).append(name)
        if _TUNING_TRAIL_NAME.fullmatch(name) and name not in tuning_trails:
            tuning_trails.append(name)
    notes = []
    for rules, names in by_rules.items():
        subject = format_names(names, "trail") + _RULE_SET_LABELS.get(rules, "")
        note = f"Rules on {subject}: {_describe_rules(rules)}."
        # Plain grid files default to San Mateo's rules, but many are designed for Santa Fe's.
        if rules == SAN_MATEO_RULES and not all(map(_CATALOGUE_NAME.fullmatch, names)):
            note += _SANTA_FE_HINT
        notes.append(note)
    if tuning_trails:
        subject = format_names(tuning_trails, "trail")
        notes.append(f"{subject}: jaxgp's own, not published, and used to tune splice-climb.")
    return notes


def _describe_rules(rules: Rules) -> str:
    limits = {"moves": rules.max_moves, "turns": rules.max_turns, "actions": rules.max_actions}
    start = "row {}, column {}".format(*rules.start) if rules.start else "the middle of the top row"
    clauses = [
        "the edges wrap round" if rules.torus else "a step off the grid ends a part",
        f"the ant starts at {start}, facing {rules.heading}",
        "a part ends after "
        + " or ".join(f"{limit:,} {unit}" for unit, limit in limits.items() if limit),
        f"eating {'restarts' if rules.restart_on_eating else 'does not restart'} the program",
    ]
    return "; ".join(clauses)
