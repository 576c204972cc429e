"""What the tests of fusec.export share. They use CUDA tensors where there is a GPU."""

import fusec
import torch
from fusec.aten import from_raw
from fusec.backend import backend
from fusec.tensor_files import from_safetensors
from support import TestCase, assert_close

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def randn(*shape):
    return torch.randn(shape, device=DEVICE)


def exported(function, examples, dims=None):
    return fusec.compile(fusec.export(function, examples, dynamic_shapes=dims))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def load_weights(path):
    stored = from_safetensors(path.with_suffix(".safetensors").read_bytes())
    return {name: from_raw(raw).to(DEVICE) for name, raw in stored.items()}


class ExportCase(TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(torch.backends.cudnn.flags(enabled=False))  # It rounds to TF32.

    def assert_like_eager(self, run, function, *inputs):
        """In its results, and in what it leaves in the inputs."""
        ours, theirs = ([x.clone() for x in inputs] for _ in range(2))
        assert_close(run(*ours), function(*theirs))
        assert_close(ours, theirs)

    def assert_refused(self, line, kernel, *inputs):
        with self.assertRaises(fusec.RefusedError) as caught:
            kernel(*inputs)
        self.assertIn(line, str(caught.exception))
