"""Where the time of a call goes, kernel by kernel."""

import statistics
from collections import defaultdict

import torch

from tools.bench.timing import Recording


def print_kernel_times(recording: Recording) -> None:
    """A kernel may start early and wait, so its time runs from the previous one's end."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        recording.replay()
        torch.cuda.synchronize()
    kernels = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    kernels.sort(key=lambda kernel: kernel.time_range.end)
    times: dict[str, list[float]] = defaultdict(list)
    previous_end = kernels[0].time_range.start
    for kernel in kernels:
        times[kernel.name].append(kernel.time_range.end - previous_end)
        previous_end = kernel.time_range.end
    for name, each in times.items():
        spread = f"{min(each):.1f} / {statistics.median(each):.1f} / {max(each):.1f}"
        print(f"    {sum(each):8.1f} us in {len(each):3} x {spread:22} {name[:60]}")
