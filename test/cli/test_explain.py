"""`--explain` on a model of equal layers."""

import re

from harness import CommandTest

LAYER = """\
input w{0}: bf16[64, 64]
q{0} = view(linear(rms_norm(h{0}, [64], gain), w{0}), [1, 1, 256, 64])
h{1} = h{0} + scaled_dot_product_attention(q{0}, q{0}, q{0}, is_causal=true)[0, 0]
"""


class Explain(CommandTest):
    def explain(self, layers: int) -> str:
        body = "".join(LAYER.format(layer, layer + 1) for layer in range(layers))
        self.write(
            "g.fuse", f"input h0: bf16[256, 64]\ninput gain: bf16[64]\n{body}output h{layers}"
        )
        return self.fusec("g.fuse", "--explain").stdout

    def row(self, explanation: str, ops: str) -> list[str]:
        rows = re.findall(rf"(?m)^ +\d+ +(.*\d)  {ops}$", explanation)
        self.assertEqual(len(rows), 1, explanation)
        return re.split(r" +(?=\d)", rows[0])

    def test_equal_layers_are_told_once(self) -> None:
        few, many = self.explain(8), self.explain(12)
        self.assertTrue(many.startswith("what runs at the hints\n"))
        self.assertEqual(len(many.splitlines()), len(few.splitlines()))
        # Each product moves 2 * (2 * 256 * 64 + 64 * 64) bytes, and has 2 * 256 * 64 * 64 flops.
        self.assertEqual(self.row(many, "linear")[:4], ["12", "12", "885 k", "25.2 M"])

    def test_fused_attention_moves_no_scores(self) -> None:
        kernels = self.explain(1).split("\nkernel ")
        (attention,) = (kernel for kernel in kernels if "* attention" in kernel)
        # It reads the queries and the residual, and writes their sum.
        self.assertIn(f"bytes moved at the hints: {3 * 256 * 64 * 2}\n", attention)

    def test_a_kernel_names_only_its_own_ops(self) -> None:
        for ops in re.findall(r"(?m)^  ops: (.*)$", self.explain(3)):
            self.assertLess(ops.count("rms_norm") + ops.count("attention"), 2, ops)
