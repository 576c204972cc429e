"""Draws the model benchmark's results as bars of speed, relative to torch.compile."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

from tools.bench.chart import COLOURS, save

BASE = "torch.compile"
BARS = {"fusec": COLOURS["fusec"], BASE: COLOURS["inductor"], "eager": COLOURS["eager"]}


def draw(times: dict[str, dict[str, float]], path: Path) -> None:
    """`times` has the microseconds by model and contender."""
    figure, panel = plt.subplots(figsize=(7, 0.55 * len(times) + 0.8))
    height = 1 / (len(BARS) + 1)
    for place, (contender, colour) in enumerate(BARS.items()):
        rows = [row + place * height for row in range(len(times))]
        speeds = [each[BASE] / each[contender] for each in times.values()]
        bars = panel.barh(rows, speeds, height, label=contender, color=colour)
        labels = [f"{each[contender] / 1000:.2f} ms" for each in times.values()]
        panel.bar_label(bars, labels, padding=3, fontsize=7)
    panel.set_yticks([row + height for row in range(len(times))], times)
    panel.invert_yaxis()
    panel.margins(x=0.12, y=0.02)
    panel.set(xlabel=f"speed over {BASE}")
    panel.legend(frameon=False, ncols=len(BARS), loc="lower left", bbox_to_anchor=(0, 1))
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m tools.models.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="written by --json")
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in options.results]
    draw({model: times for run in runs for model, times in run.items()}, options.chart)


if __name__ == "__main__":
    main()
