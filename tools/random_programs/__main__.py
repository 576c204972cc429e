"""The command: python -m tools.random_programs --seeds 0:100."""

import argparse
import collections
import functools
import logging
import os
import sys
import tempfile
import warnings

import torch

from tools.bench.options import seed_range

from .compare import Outcome, compare
from .generate import generate
from .workers import check_in_workers

WAYS = ["export", "backend"]


def check_seed(device: str, ways: list[str], seed: int) -> Outcome:
    return compare(generate(seed), device, ways)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.random_programs")
    parser.add_argument("--seeds", type=seed_range, default=range(100), help="A, or A:B")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--through", choices=WAYS, help="only this way in")
    parser.add_argument("--verbose", action="store_true", help="print each refusal")
    options = parser.parse_args()

    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    torch.backends.cudnn.enabled = False  # Its algorithms are not exact on whole numbers.
    check = functools.partial(
        check_seed, options.device, [options.through] if options.through else WAYS
    )
    counts: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEC_CACHE_DIR"] = cache
        for outcome in check_in_workers(check, options.seeds, options.jobs):
            counts.update(calls=outcome.calls, failed=bool(outcome.failure))
            counts.update(programs=1)
            if counts["programs"] % 100 == 0:
                print(f"{counts['programs']} done, {counts['failed']} failed", flush=True)
            counts.update(refusal.partition(":")[0] for refusal in outcome.refusals)
            for refusal in outcome.refusals if options.verbose else []:
                print(f"seed {outcome.seed}: {' '.join(refusal.split())[:300]}", flush=True)
            if outcome.failure:
                print(f"seed {outcome.seed} FAILED in {outcome.failure}", flush=True)
    print(
        f"{len(options.seeds) - counts['failed']} of {len(options.seeds)} programs pass, "
        f"with {counts['calls']} right calls. Refused: {counts['launch']} calls at launch, "
        f"{counts['export']} exports by fusec, {counts['PyTorch']} traces by PyTorch."
    )
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
