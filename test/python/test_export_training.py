"""fusec.export on a training step: a loss, its gradients and an update."""

import copy

import fusec
import torch
import torch.nn.functional as F
from exporting import DEVICE, ExportCase, randn
from support import assert_close
from torch import nn

ROWS = torch.export.Dim("rows")
SHAPES = ({0: ROWS}, {0: ROWS})


def batch(rows):
    return randn(rows, 4), torch.randint(3, (rows,), device=DEVICE)


def network():
    layers = nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3)
    return nn.Sequential(*layers).to(DEVICE)


class Step(nn.Module):
    """As in docs/training.md."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        for i, parameter in enumerate(model.parameters()):
            self.register_buffer(f"velocity{i}", torch.zeros_like(parameter))

    def gradients(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        return loss, torch.autograd.grad(loss, list(self.model.parameters()))

    def forward(self, x, y):
        loss, gradients = self.gradients(x, y)
        with torch.no_grad():
            for i, parameter in enumerate(self.model.parameters()):
                velocity = self.get_buffer(f"velocity{i}").mul_(0.9).add_(gradients[i])
                parameter.sub_(velocity, alpha=0.1)
        return loss.detach()


class BackwardStep(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        for parameter in self.model.parameters():
            parameter.data -= 0.1 * parameter.grad
        self.model.zero_grad()
        return loss.detach()


class FunctionalStep(Step):
    def gradients(self, x, y):
        def loss_of(parameters):
            return F.cross_entropy(torch.func.functional_call(self.model, parameters, x), y)

        gradients, loss = torch.func.grad_and_value(loss_of)(dict(self.model.named_parameters()))
        return loss, list(gradients.values())


class AutocastStep(Step):
    def gradients(self, x, y):
        with torch.autocast(x.device.type, torch.bfloat16):
            loss = F.cross_entropy(self.model(x), y)
        return loss, torch.autograd.grad(loss, list(self.model.parameters()))


class TrainingTest(ExportCase):
    def check(self, step, **options):
        """The kernel trains the module's own tensors."""
        twin = copy.deepcopy(step)
        kernel = fusec.compile(fusec.export(step, batch(5), dynamic_shapes=SHAPES, **options))
        assert_close(step.state_dict(), twin.state_dict(), rtol=0, atol=0)
        for rows in 6, 1, 9:
            x, y = batch(rows)
            assert_close(kernel(x, y), twin(x, y))
        return twin

    def test_each_way_to_gradients(self):
        for kind in Step, BackwardStep, FunctionalStep:
            with self.subTest(kind.__name__):
                step = kind(network())
                twin = self.check(step)
                assert_close(step.state_dict(), twin.state_dict())
                self.assertTrue(all(x.grad is None for x in step.parameters()))

    def test_a_batch_norm_updates_its_statistics(self):
        # fusec lacks the gradient of a softplus, so PyTorch rewrites the second graph.
        for activation in nn.ReLU(), nn.Softplus():
            layers = nn.Linear(4, 6), nn.Unflatten(1, (3, 2)), nn.BatchNorm1d(3), activation
            step = Step(nn.Sequential(*layers, nn.Flatten()).to(DEVICE))
            twin = self.check(step)
            assert_close(step.state_dict(), twin.state_dict())

    def test_a_batch_norm_that_does_not_train(self):
        layers = nn.Linear(4, 6), nn.Unflatten(1, (3, 2)), nn.BatchNorm1d(3).eval(), nn.Flatten()
        step = Step(nn.Sequential(*layers).to(DEVICE))
        twin = self.check(step)
        assert_close(step.state_dict(), twin.state_dict())

    def test_norms_under_autocast(self):
        for norm in (
            nn.BatchNorm1d(3),
            nn.BatchNorm1d(3).eval(),
            nn.GroupNorm(1, 3),
            nn.LayerNorm(8),
        ):
            with self.subTest(norm):
                step = AutocastStep(
                    nn.Sequential(nn.Linear(4, 24), nn.Unflatten(1, (3, 8)), norm, nn.Flatten()).to(
                        DEVICE
                    )
                )
                twin, example = copy.deepcopy(step), batch(6)
                fusec.compile(fusec.export(step, example))(*example)
                twin(*example)
                # A gradient has bf16's eight bits, and the step is a tenth of it.
                assert_close(step.state_dict(), twin.state_dict(), rtol=2**-6, atol=2**-7)

    def test_frozen(self):
        self.check(Step(network()), freeze=True)

    def test_tensors_that_the_export_cannot_see_are_refused(self):
        model = network()
        optimizer = torch.optim.SGD(model.parameters())

        def step(x, y):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()

        with self.assertRaisesRegex(fusec.UnsupportedError, "holds the model"):
            fusec.export(step, batch(5))
        with self.assertRaisesRegex(fusec.UnsupportedError, "SGD holds tensors"):
            fusec.export(step, batch(5), freeze=True)
        self.assertTrue(all(x.grad is None for x in model.parameters()))
