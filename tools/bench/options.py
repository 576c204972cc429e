"""The command-line options that the benchmark and its random graphs have in common."""

import argparse
import math
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def seed_range(text: str) -> range:
    first, colon, end = text.partition(":")
    return range(int(first), int(end) if colon else int(first) + 1)


def common_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python3 -m {module}", description=description)
    add = parser.add_argument
    add("--fusec", type=Path, default=ROOT / "build/bin/fusec", help="fusec-run lies beside it")
    add("--flags", action="append", help="--flags='--fast-math'; repeat it to compare sets")
    add("--device", choices=["gpu", "emulator", "reference"], default="gpu")
    add("--max-mb", type=float, help="bounds the cases that are not timed (GPU: 256, else 4)")
    add("--no-check", action="store_true", help="only time")
    add("--launch-only", action="store_true", help="neither check nor time, for compute-sanitizer")
    add("--rounds", type=positive, default=5, help="turns of 10 ms for each contender")
    add("--kernels", action="store_true", help="list the kernels that were timed")
    add("--json", type=Path, help="write the results here, anew after each case")
    add("--keep", type=Path, help="build in this folder, and leave it")
    add("--jobs", type=positive, default=len(os.sched_getaffinity(0)))
    add("--timeout", type=float, help="seconds for one contender of a case (GPU: 60, else 600)")
    add("--time-limit", type=float, default=math.inf, help="start no case after this many seconds")
    return parser


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    options.is_timing = options.device == "gpu" and not options.launch_only
    options.max_bytes = int((options.max_mb or (256 if options.is_timing else 4)) * 2**20)
    options.timeout = options.timeout or (60 if options.is_timing else 600)
    options.flags = list(dict.fromkeys(flags.strip() for flags in options.flags or [""]))
    if not options.fusec.is_file():
        parser.error(f"there is no file {options.fusec}")
    options.fusec = options.fusec.resolve()
    return options
