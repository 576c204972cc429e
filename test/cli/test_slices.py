"""The pass `slices`, by the graphs that it prints."""

import re

from harness import CommandTest

HEAD = """\
input h: f32[B, T, 64]
input gain: f32[64]
input w: f32[300, 64]
"""


class Slices(CommandTest):
    def printed(self, body: str) -> str:
        self.write("g.fuse", HEAD + body + "\n")
        return self.fusec("g.fuse", "--print-after", "slices", "-o", "g.dot").stderr

    def factors(self, body: str) -> set[str]:
        """The shapes over which products run."""
        return set(re.findall(r"fusec\.reindex\(\w+, (\[[^]]*, 300, 64\])", self.printed(body)))

    def test_a_select_moves_before_a_product_and_a_norm(self) -> None:
        text = self.printed("y = linear(h / sum(h, [-1], true), w)[:, -1]\noutput y")
        self.assertEqual(
            re.findall(r"(?m)^v\d+ = .*$", text),
            [
                "v0 = fusec.input(h)",
                'v1 = fusec.reindex(v0, [B, 64], [i0, "T - 1", i1])',
                "v2 = fusec.reduce([v1], sum, [1])",
                "v3 = fusec.reindex(v2, [B, 64], [i0])",
                "v4 = fusec.div(v1, v3)",
                "v5 = fusec.reindex(v4, [B, 300, 64], [i0, i2])",
                "v6 = fusec.input(w)",
                "v7 = fusec.reindex(v6, [B, 300, 64], [i1, i2])",
                "v8 = fusec.mul(v5, v7)",
                "v9 = fusec.reduce([v8], sum, [2])",
            ],
        )

    def test_it_passes_reshapes_and_pointwise_work(self) -> None:
        flat = "z = mm(view(rms_norm(h, [64], gain), [B * T, 64]), t(w))\n"
        capped = "y = (30 * tanh(view(z, [B, T, 300]) / 30))[:, -1]\noutput y"
        self.assertEqual(self.factors(flat + capped), {"[B, 300, 64]"})

    def test_it_stops_where_more_is_needed(self) -> None:
        norm = "n = rms_norm(h, [64], gain)\nz = linear(n, w)\ny = z[:, -1]\n"
        self.assertEqual(self.factors(norm + "output y, n"), {"[B, 300, 64]"})
        self.assertEqual(self.printed(norm + "output y, n").count("fusec.rsqrt"), 1)
        for rest in ("output y, z", "x = z[:, 0]\noutput x, y"):
            self.assertEqual(self.factors(norm + rest), {"[B, T, 300, 64]"})

    def test_most_of_a_product_is_not_worth_a_slice(self) -> None:
        self.assertEqual(self.factors("y = linear(h, w)[:, 1:]\noutput y"), {"[B, T, 300, 64]"})

    def test_a_sort_keeps_only_the_positions_that_are_used(self) -> None:
        for body, sort in (
            ("y, _ = topk(h, 50, 1)", r"fusec\.argsort\(\w+, 50\)"),
            ("v, _ = sort(h, 1)\ny = v[:, 9]", r"fusec\.argsort\(\w+, 10\)"),
            ("y, _ = topk(h, 257, 1)", r"fusec\.argsort\(\w+\)"),
            ("y = argsort(h, 1)[:, -1]", r"fusec\.argsort\(\w+\)"),
        ):
            with self.subTest(body):
                self.assertRegex(self.printed(body + "\noutput y"), sort)
                self.write("again.fuse", self.printed(body + "\noutput y"))
                self.fusec("again.fuse", "-o", "again.dot")
