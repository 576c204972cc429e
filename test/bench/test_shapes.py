"""Random shapes of products, and their table."""

import statistics
import unittest

from tools.bench.jobs import Result
from tools.bench.options import seed_range
from tools.bench.shapes import LAYOUTS, Shape, draw_shape, shape_table


class ShapesTest(unittest.TestCase):
    def test_seeds_repeat(self) -> None:
        self.assertEqual(draw_shape(7), draw_shape(7))
        self.assertEqual([seed_range("3:6"), seed_range("4")], [range(3, 6), range(4, 5)])

    def test_distribution(self) -> None:
        shapes = [draw_shape(seed) for seed in range(4000)]
        rows, others = [s.m for s in shapes], [size for s in shapes for size in (s.n, s.k)]
        self.assertEqual({shape.layout for shape in shapes}, set(LAYOUTS))
        self.assertEqual((min(rows), min(others)), (1, 64))
        self.assertLessEqual(max(rows + others), 16384)
        self.assertAlmostEqual(statistics.median(rows), 128, delta=20)
        self.assertAlmostEqual(statistics.median(others), 1024, delta=100)
        self.assertAlmostEqual(statistics.mean(n % 64 == 0 for n in others), 0.73, delta=0.02)
        self.assertAlmostEqual(statistics.mean(n % 8 != 0 for n in others), 0.09, delta=0.02)

    def test_layouts(self) -> None:
        text = Shape(5, 64, 72, "TN").graph_text()
        for part in ["hint=5", "x: bf16[72, M]", "w: bf16[72, 64]", "y = transpose(x, 0, 1) @ w\n"]:
            self.assertIn(part, text)

    def test_table(self) -> None:
        shapes = {f"seed{i}": Shape(i, 64, 72, "NT") for i in range(1, 8)}
        kernels = ["k0 <<<132, 384, 0>>> 168 registers", "k1 <<<4x2, 128, 0>>> 32 registers"]
        results = [Result(name, "", "eager", microseconds=8) for name in shapes]
        results += [
            Result(name, "", "fusec", microseconds=2**shape.m, kernels=kernels, kernel_count=3)
            for name, shape in shapes.items()
        ]
        lines = [" ".join(line.split()) for line in shape_table(results, shapes, [""])]
        self.assertEqual(lines[1], "seed1 1x64x72 NT 8.0 2.0 0.25 132+4x2+lib")
        self.assertIn("geometric mean 2.000 of 7", lines[-6])
        self.assertEqual([line.split()[1] for line in lines[-5:]], [*reversed(shapes)][:5])
