"""Runs a build without a GPU, through fusec-run."""

import json
import shlex
import subprocess
import tempfile

import torch

from tools.python.fusec.errors import RefusedError

from .build import Build
from .jobs import Settings
from .reference import Values
from .tensors import Inputs


def run_on_cpu(build: Build, inputs: Inputs, settings: Settings, *, misaligned: bool) -> Values:
    from safetensors.torch import load, save_file  # A GPU run does without it.

    command = [str(settings.fusec_run), str(build.source), "--device", settings.device]
    command += [*shlex.split(build.flags), "--outputs", "-"]
    command += ["--misalign"] * misaligned
    for symbol in build.manifest["symbols"]:
        command += ["--size", f"{symbol['name']}={inputs.sizes[symbol['name']]}"]
    for name, value in inputs.scalars.items():
        plain = {"re": value.real, "im": value.imag} if isinstance(value, complex) else value
        command += ["--scalar", f"{name}={json.dumps(plain)}"]
    tensors = {name: x.contiguous() for name, x in inputs.copies().items() if torch.is_tensor(x)}
    with tempfile.NamedTemporaryFile() as file:
        save_file(tensors, file.name)
        done = subprocess.run([*command, "--inputs", file.name], capture_output=True, check=False)
    if done.returncode != 0:
        raise (RefusedError if done.returncode == 1 else RuntimeError)(done.stderr.decode().strip())
    return dict(load(done.stdout))
