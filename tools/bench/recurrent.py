"""Times recurrent networks under fusec and under cuDNN: see docs/benchmark.md."""

import argparse
import copy
import sys
import time
from functools import partial

import torch
from torch import nn

from tools.accuracy import share_of_allowed_error
from tools.python import fusec

from .timing import Recording, time_in_turns

STEPS, LAYERS, ROUNDS = 512, 2, 5
CASES = [
    (nn.LSTM, torch.float16, 64, 512),
    (nn.LSTM, torch.float16, 32, 1024),
    (nn.LSTM, torch.float16, 1, 512),
    (nn.LSTM, torch.float32, 64, 512),
    (nn.LSTM, torch.float32, 16, 256),
    (nn.LSTM, torch.float32, 1, 512),
    (nn.GRU, torch.float16, 64, 512),
    (nn.GRU, torch.float32, 1, 512),
]


def compare(
    kind: type[nn.Module], dtype: torch.dtype, batch: int, width: int, flags: list[str]
) -> tuple[str, bool]:
    """Gives a line, and whether fusec is right."""
    network = kind(width, width, LAYERS, device="cuda", dtype=dtype).eval()
    x = torch.randn(STEPS, batch, width, device="cuda", dtype=dtype)
    start = time.perf_counter()
    steps = [{0: torch.export.Dim("steps")}]
    kernel = fusec.compile(fusec.export(network, (x,), dynamic_shapes=steps), flags)
    output = kernel(x)[0]
    seconds = time.perf_counter() - start
    exact = copy.deepcopy(network).double()(x.double())[0]
    share = share_of_allowed_error(output, network(x)[0], exact, torch.finfo(dtype).eps)
    recordings = [Recording([partial(contender, x)]) for contender in (kernel, network)]
    ours, theirs = time_in_turns(recordings, ROUNDS)
    launches = recordings[0].nodes_per_call()
    for recording in recordings:
        recording.release()
    return (
        f"{kind.__name__} {dtype} batch {batch} width {width}: fusec {ours:.0f} us in {launches} "
        f"launches, cuDNN {theirs:.0f} us, ratio {ours / theirs:.2f}; ready in {seconds:.1f} s, "
        f"{share:.0%} of the allowed error",
        share <= 1,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tf32", action="store_true", help="let both round f32 factors")
    parser.add_argument("flags", nargs="*", help="more flags for fusec, after --")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = options.tf32
    flags = options.flags + (["--tf32"] if options.tf32 else [])
    status = 0
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for case in CASES:
            line, is_right = compare(*case, flags)
            print(line, flush=True)
            status |= not is_right
    return status


if __name__ == "__main__":
    sys.exit(main())
