"""Prints the table of a file that `run.py` wrote, and draws its ratios."""

import argparse
import itertools
import json
import statistics
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def against_best(row: Row) -> tuple[str, float]:
    """The fastest peer, and wavetile's speed over its."""
    peer = min(row["peers"], key=row["peers"].get)
    return peer, row["peers"][peer] / row["seconds"]


def mean(rows: list[Row]) -> float:
    return statistics.geometric_mean(against_best(row)[1] for row in rows)


def families(rows: list[Row]) -> dict[str, list[Row]]:
    return {family: list(members) for family, members in itertools.groupby(rows, lambda row: row["family"])}


def table(rows: list[Row]) -> None:
    print("| kernel | size | wavetile | peers | ratio |\n|---|---|---|---|---|")
    for family, members in families(rows).items():
        for row in members:
            times, operations = [row["seconds"], *row["peers"].values()], row["operations"]
            ours, *theirs = [
                f"{operations / time / 1e12:.0f}" if operations else f"{time * 1e6:.1f}" for time in times
            ]
            unit = "TFLOP/s" if operations else "µs"
            peers = ", ".join(map(" ".join, zip(row["peers"], theirs)))
            ratios = ", ".join(f"{time / times[0]:.2f}" for time in times[1:])
            print(f"| {family} | {row['size']} | {ours} {unit} | {peers} | {ratios} |")
        if len(members) > 4:
            print(f"| {family} | geometric mean | | | **{mean(members):.2f}** |")
    if rows:
        evenly = statistics.geometric_mean(map(mean, families(rows).values()))
        print(f"| all | geometric mean of the rows | | the fastest | **{mean(rows):.2f}** |")
        print(f"| all | geometric mean of the kernels | | the fastest | **{evenly:.2f}** |")


def plot(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    groups = families(rows)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "wavetile", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.9 + 0.32 * len(groups)), layout="constrained")
    for place, members in enumerate(groups.values()):
        axes.barh(place, mean(members), color="#9ec5e8", height=0.6)
        axes.plot(
            [against_best(row)[1] for row in members],
            [place] * len(members),
            "o",
            color="#14466e",
            markersize=3,
        )
    labels = [f"{family}, beside {against_best(members[0])[0]}" for family, members in groups.items()]
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("speed over the peer's (a dot for each size)")
    axes.set_title(f"wavetile on an {rows[0]['card']}", loc="left")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    rows = json.loads(options.results.read_text())
    table(rows)
    plot(rows, options.picture)


if __name__ == "__main__":
    main()
