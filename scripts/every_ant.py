"""Evaluate every Santa Fe ant of up to 14 nodes, and print results/every-ant.md.

It takes several minutes.
"""

import argparse

from provenance import format_provenance

import jaxgp

PUBLISHED_SOLUTION_COUNTS = dict.fromkeys(range(1, 11), 0) | {11: 12, 12: 48}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", help="a directory for checkpoints, to resume from")
    out = parser.parse_args().out
    histogram = jaxgp.sample_ants("santa-fe", "1-14", exhaustive=True, out=out, progress=True)
    print(f"# Every Santa Fe ant\n\n{format_provenance()}\n")
    print(
        "Every tree of `if-food-ahead`, `progn2`, `progn3`, `move`, `left` and `right` walks the "
        "trail for 600 actions, as in `jaxgp sample ants --trail santa-fe --sizes 1-14 "
        "--exhaustive`. A solution eats all 89 pellets. The published counts are Langdon and "
        "Poli's (*Why Ants are Hard*, 1998), as far as they have been compared.\n"
    )
    print(
        "| nodes | programs | solutions | published | programs a solution | mean food | max food |"
    )
    print("|--:" * 7 + "|")
    for size in (x for x in histogram.sizes if x["samples"]):
        program_count, solution_count = size["samples"], size["solutions"]
        total_food = sum(int(eaten) * count for eaten, count in size["counts"].items())
        cost = f"{program_count / solution_count:,.0f}" if solution_count else ""
        published = PUBLISHED_SOLUTION_COUNTS.get(size["size"], "")
        print(
            f"| {size['size']} | {program_count:,} | {solution_count:,} | {published} "
            f"| {cost} | {total_food / program_count:.3f} | {size['best_fitness']} |"
        )
    print("\nThe first solution of each size:\n\n```")
    print(*(x["example"] for x in histogram.sizes if x["solutions"]), "```", sep="\n")


if __name__ == "__main__":
    main()
