"""How the training benchmark judges gradients."""

import unittest

import torch

from tools.models.training import SquaredError, Trainer, worst_share


class TrainingTest(unittest.TestCase):
    def test_a_gradient_may_err_by_twice_as_much_as_eager(self) -> None:
        torch.manual_seed(0)
        loss, batch = SquaredError(torch.nn.Linear(64, 8)), (torch.randn(9, 8), torch.randn(9, 64))
        exact = Trainer(loss, batch, uses_autocast=False).gradients()
        eager = Trainer(loss, batch).gradients()
        self.assertEqual(worst_share(exact, eager, exact), 0)
        self.assertTrue(0 < worst_share(eager, eager, exact) < 0.5)
        self.assertGreater(worst_share([eager[0], eager[1] * 1.05], eager, exact), 1)
        self.assertFalse(worst_share([eager[0], eager[1] * torch.nan], eager, exact) <= 1)
