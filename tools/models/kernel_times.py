"""Where the time of a call goes, kernel by kernel."""

import statistics
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from tools.python.fusec.aten import TORCH_DTYPES
from tools.python.fusec.stub import Stub

from .program import Program
from .timing import capture


def stub_call(program: Program, inputs: dict[str, Tensor]) -> Callable[[], None]:
    """Launches the program's stub in this process, where PyTorch's profiler sees it."""
    manifest, stub = program.manifest, Stub(program.library, program.manifest)
    tensors = {entry["field"]: inputs[entry["name"]] for entry in manifest["inputs"]}
    for entry in manifest["outputs"]:
        dtype = TORCH_DTYPES[entry["dtype"]]
        tensors[entry["field"]] = torch.empty(entry["shape"], dtype=dtype, device="cuda")

    def args() -> bytes:
        return stub.args({field: tensor.data_ptr() for field, tensor in tensors.items()})

    workspace = torch.empty(stub.workspace_size(args()), dtype=torch.uint8, device="cuda")
    return lambda: stub.launch(
        args(), workspace.data_ptr(), torch.cuda.current_stream().cuda_stream
    )


def print_kernel_times(call: Callable[[], object]) -> None:
    """A kernel may start early and wait, so its time runs from the end of the one before."""
    graph = capture(call)
    graph.replay()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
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
