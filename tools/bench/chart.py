"""Draws the results of a sweep as a chart of time over the floor, a panel for each graph."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

NAMES = {"eager": "PyTorch eager", "inductor": "Inductor", "tuned": "Inductor, tuned"}
COLOURS = {"fusec": "#0b6bcb", "eager": "#8a8a8a", "inductor": "#d9730d", "tuned": "#9b2fae"}
RATIO_TICKS = [1, 1.35, 2, 3, 5, 10]

Curves = dict[str, dict[str, dict[int, float]]]


def read_curves(paths: list[Path]) -> Curves:
    """Time over the floor, by graph, contender and row length."""
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for result in (result for path in paths for result in json.loads(path.read_text())):
        if result["microseconds"] and result["row_length"]:
            ratio = result["microseconds"] / result["floor_microseconds"]
            graph = result["name"].split("/")[0]
            curves[graph][result["contender"]][result["row_length"]] = ratio
    return curves


def save(figure: Figure, path: Path) -> None:
    """Text stays text, and the same results give the same file."""
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fusec"}):
        figure.savefig(path, bbox_inches="tight", metadata={"Date": None})


def draw(curves: Curves, path: Path) -> None:
    plt.rcParams["font.size"] = 9
    figure, panels = plt.subplots(
        1, len(curves), figsize=(3.6 * len(curves), 3.2), sharey=True, squeeze=False
    )
    for panel, (graph, contenders) in zip(panels[0], curves.items(), strict=True):
        for contender, ratios in contenders.items():
            lengths, heights = zip(*sorted(ratios.items()), strict=True)
            label, colour = NAMES.get(contender, contender), COLOURS.get(contender)
            panel.loglog(lengths, heights, ".-", label=label, color=colour)
        panel.set(title=graph, xlabel="row length")
        panel.set_yticks(RATIO_TICKS, map(str, RATIO_TICKS))
        panel.minorticks_off()
        panel.grid(axis="y", color="#e4e4e4")
    panels[0, 0].set(ylabel="time / floor", ylim=(0.95, RATIO_TICKS[-1]))
    panels[0, 0].legend(frameon=False)
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="written by --sweep with --json")
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    draw(read_curves(options.results), options.chart)


if __name__ == "__main__":
    main()
