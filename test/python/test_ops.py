"""The ops that no OpInfo covers, or covers only at small sizes, against eager PyTorch."""

import math

import fusec
import torch
import torch.nn.functional as F
from exporting import DEVICE, ExportCase, exported, randn
from support import assert_close


def roi_align(x, boxes, scale, height, width, ratio, aligned):
    """By its definition, since the tests do without torchvision."""

    def weights(start, end, bins, size):
        start, end = (edge * scale - 0.5 * aligned for edge in (start, end))
        step = (end - start if aligned else max(end - start, 1)) / bins
        count, result = ratio if ratio > 0 else math.ceil(step), x.new_zeros(bins, size)
        for i in range(bins):
            for place in (start + (i + (k + 0.5) / count) * step for k in range(count)):
                if -1 <= place <= size:
                    distance = torch.arange(size).to(x) - min(max(place, 0), size - 1)
                    result[i] += (1 - distance.abs()).clamp(min=0) / count
        return result

    return torch.stack(
        [
            weights(y1, y2, height, x.size(2)) @ x[int(n)] @ weights(x1, x2, width, x.size(3)).T
            for n, x1, y1, x2, y2 in boxes.tolist()
        ]
    )


class OpsTest(ExportCase):
    def check(self, function, *inputs):
        self.assert_like_eager(exported(function, inputs), function, *inputs)

    def test_whispers_front_end(self):
        filters = torch.rand(8, 201, device=DEVICE)

        def log_mel(audio):
            window = torch.hann_window(400, device=DEVICE)
            spectrum = torch.stft(audio, 400, 160, window=window, return_complex=True)
            return (filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()

        sizes = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}]
        kernel = exported(log_mel, (randn(2, 1600),), sizes)
        for audio in randn(1, 1000), randn(3, 2411):
            self.assert_like_eager(kernel, log_mel, audio)

    def test_a_signals_length_must_be_fixed(self):
        with self.assertRaisesRegex(fusec.UnsupportedError, "known at compile time"):
            exported(lambda x: torch.fft.rfft(x), (randn(8),), [{0: torch.export.Dim("n")}])

    def test_windows_and_positions(self):
        def function(x):
            n, windows = x.size(0), []
            for window in torch.bartlett_window, torch.blackman_window, torch.hamming_window:
                windows += [window(k, periodic).to(x) for k in (1, 6) for periodic in (True, False)]
            windows += [torch.hamming_window(5, True, 0.6, 0.3).to(x)]
            windows += [torch.fft.fftfreq(5, 0.1).to(x), torch.fft.rfftfreq(6).to(x)]
            triangles = [torch.tril_indices(n, 3, k, device=DEVICE) for k in (-9, -1, 1)]
            triangles += [torch.triu_indices(3, n, k, device=DEVICE) for k in (-1, 2, 9)]
            return torch.cat(windows), *triangles

        self.check(function, randn(5))

    def test_fake_quantization_and_its_gradient(self):
        scales, zeros = torch.rand(3, device=DEVICE) / 8, torch.tensor([0, 3, -2]).int().to(DEVICE)

        def function(x, scales, zeros):
            x = x.detach().requires_grad_()
            results = [
                torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7),
                torch.fake_quantize_per_tensor_affine(x, scales[1:2], zeros[1:2], 0, 15),
                torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
                torch.fake_quantize_per_channel_affine(x, scales, zeros + 0.25, 1, -8, 7),
            ]
            return *(y.detach() for y in results), *torch.autograd.grad(sum(results).sum(), x)

        self.check(function, randn(20, 3), scales, zeros)
        self.check(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7), randn(20))

    def test_gradients_without_samples(self):
        def function(x, table, factors):
            leaves = x, table, factors = [t.detach().requires_grad_() for t in (x, table, factors)]
            indices, offsets = (torch.tensor(n, device=DEVICE) for n in ([1, 2, 1, 0], [0, 1, 1]))
            results = [
                F.interpolate(x, (3, 9), mode="bicubic", antialias=True),
                F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=factors),
            ]
            return torch.autograd.grad(sum(y.sin().sum() for y in results), leaves)

        self.check(function, randn(1, 2, 7, 4), randn(3, 5), randn(4))

    def test_roi_align(self):
        x = randn(2, 3, 9, 12).double()
        boxes = [[0, 1, 2, 15, 13], [1, -9, -5, 70, 40], [1, 4.2, 3, 4.9, 3.1], [0, 8, 8, 5, 5]]
        boxes = torch.tensor(boxes).to(x)
        options = [(0.5, 2, 3, ratio, aligned) for ratio in (2, -1) for aligned in (False, True)]
        names = [f"y{i}" for i in range(len(options))]
        graph = {
            "inputs": [
                {"name": "x", "dtype": "f64", "shape": [2, 3, "H", "W"]},
                {"name": "boxes", "dtype": "f64", "shape": ["K", 5]},
            ],
            "nodes": [
                {"op": "torchvision.roi_align", "args": ["x", "boxes", *each], "out": name}
                for name, each in zip(names, options, strict=True)
            ],
            "outputs": names,
        }
        expected = [roi_align(x, boxes, *each) for each in options]
        assert_close(fusec.compile(graph)(x, boxes), expected)

    def test_casts_of_rare_dtypes(self):
        def function(x, codes, counts):
            scales = codes.view(torch.float8_e8m0fnu).float().nan_to_num()
            rounded = x.to(torch.float8_e8m0fnu).view(torch.uint8)
            return scales, rounded, counts.to(torch.uint16), counts.float()

        words = torch.randint(-(2**31), 2**31, (4096,), device=DEVICE).int()
        codes = torch.arange(256, device=DEVICE).byte()
        inputs = words.view(torch.float32), codes, words.view(torch.uint32)
        assert_close(exported(function, inputs)(*inputs), function(*inputs), rtol=0, atol=0)
