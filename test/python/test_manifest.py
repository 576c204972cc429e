"""The sizes of a manifest."""

import unittest

from fusec.manifest import evaluate


class Sizes(unittest.TestCase):
    def test_names(self) -> None:
        sizes = {"M": 7, "M2": -3, "min": 4, "layers.0.x_1": 5, "a `b`": 6, "größe": 2}
        for size, expected in [
            ("a `b`", 6),
            ("2 * `a ``b```", 12),
            ("layers.0.x_1 * größe + 10", 20),
            ("M // M2 - min(min, 12)", -7),
        ]:
            self.assertEqual(evaluate(size, sizes), expected)
        self.assertRaises(ValueError, evaluate, "2 * N", sizes)
