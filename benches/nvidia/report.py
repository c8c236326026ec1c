"""Prints the table of a file that `run.py` wrote, and draws its ratios."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

Row = dict[str, Any]


def against_best(row: Row) -> tuple[str, float]:
    """The fastest peer, and wavetile's speed over its."""
    peer = max(row["peers"], key=row["peers"].get)
    return peer, row["wavetile"] / row["peers"][peer]


def table(families: dict[str, list[Row]]) -> None:
    print("| kernel | size | wavetile | peers | ratio |\n|---|---|---|---|---|")
    for family, rows in families.items():
        for row in rows:
            peers = ", ".join(f"{name} {rate:.0f}" for name, rate in row["peers"].items())
            ratios = ", ".join(f"{row['wavetile'] / rate:.2f}" for rate in row["peers"].values())
            print(f"| {family} | {row['name']} | {row['wavetile']:.0f} {row['unit']} | {peers} | {ratios} |")
        if len(rows) > 4:
            mean = statistics.geometric_mean(against_best(row)[1] for row in rows)
            print(f"| {family} | geometric mean | | | **{mean:.2f}** |")


def plot(families: dict[str, list[Row]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "wavetile", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.9 + 0.32 * len(families)), layout="constrained")
    for place, rows in enumerate(families.values()):
        ratios = [against_best(row)[1] for row in rows]
        axes.barh(place, statistics.geometric_mean(ratios), color="#9ec5e8", height=0.6)
        axes.plot(ratios, [place] * len(ratios), "o", color="#14466e", markersize=3)
    labels = [f"{family}, beside {against_best(rows[0])[0]}" for family, rows in families.items()]
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("speed over the peer's (a dot for each size)")
    axes.set_title(f"wavetile on an {next(iter(families.values()))[0]['card']}", loc="left")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    families: dict[str, list[Row]] = {}
    for row in map(json.loads, options.results.read_text().splitlines()):
        families.setdefault(row["family"], []).append(row)
    table(families)
    plot(families, options.picture)


if __name__ == "__main__":
    main()
