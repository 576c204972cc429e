"""Grouped and quantized products against eager. They use CUDA tensors where there is a GPU."""

import torch
from exporting import DEVICE, ExportCase, compiled, exported


def integers(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """Sums of these are exact in any order."""
    return torch.randint(-2, 3, shape, device=DEVICE).to(dtype)


class ProductsTest(ExportCase):
    def test_each_form_of_grouped_mm(self) -> None:
        offsets = torch.tensor([8, 8, 144, 160], dtype=torch.int32, device=DEVICE)
        rows, weights = integers(160, 16), integers(4, 8, 16)
        for operands in (
            (rows, weights.mT, offsets),
            (weights, rows.T, offsets),
            (rows.T, integers(160, 8), offsets),
            (weights, integers(4, 16, 8)),
        ):
            with self.subTest(ranks=[x.dim() for x in operands]):
                run = exported(torch._grouped_mm, operands)
                self.assert_like_eager(run, torch._grouped_mm, *operands)

    def test_int8_products(self) -> None:
        def function(x: torch.Tensor, w: torch.Tensor, scales: torch.Tensor) -> list[torch.Tensor]:
            return [torch._int_mm(x.to(torch.int8), w.T), torch._weight_int8pack_mm(x, w, scales)]

        operands = integers(24, 32), integers(32, 32, dtype=torch.int8), integers(32)
        self.assert_like_eager(exported(function, operands), function, *operands)

    def test_the_backend_leaves_a_large_grouped_product_to_eager(self) -> None:
        def function(x: torch.Tensor, w: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
            return torch._grouped_mm(x.abs(), w, offsets).relu()

        offsets = torch.tensor([24, 64], dtype=torch.int32, device=DEVICE)
        operands = integers(64, 64), integers(2, 64, 32), offsets
        with self.assertLogs("fusec") as logs:
            self.assert_like_eager(compiled(function), function, *operands)
        self.assertIn("eager: aten._grouped_mm.default: a library does it well", str(logs.output))
