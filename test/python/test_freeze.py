"""Frozen exports, and the modules that they compile to. CUDA tensors where there is a GPU."""

import copy
import gc
import json
import weakref
from unittest import mock

import fusec
import torch
from exporting import DEVICE, ExportCase, randn
from safetensors.torch import save_file
from support import assert_close
from torch import nn
from torch.export import Dim


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 4), nn.Linear(4, 11, bias=False)
        self.head.weight = self.embed.weight
        self.unused = nn.Parameter(torch.ones(3))
        self.register_buffer("shift", torch.randn(4))
        self.register_buffer("scale", torch.arange(4.0) + 0.1, persistent=False)
        self.offset = torch.arange(11.0, device=self.scale.device)

    def forward(self, tokens):
        bias = torch.tensor([1.0, 2, 3, 4], device=tokens.device)
        hidden = self.embed(tokens) * self.scale + self.shift + bias
        return self.head(hidden) + self.offset.to(tokens.device)


class Tally(nn.Module):
    def __init__(self, start=0.0):
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.register_buffer("total", torch.full((2,), start))

    def forward(self, x):
        self.total += self.linear(x).sum(0)
        return self.total * 2

    def read(self):
        return self.total + self.linear.bias


def roles(exported):
    return {entry["name"]: entry.get("role") for entry in exported.graph["inputs"]}


def tokens():
    return torch.randint(11, (5,), device=DEVICE)


class WeightsTest(ExportCase):
    def test_another_checkpoint_of_the_model_loads_as_it_is(self):
        exported = fusec.export(Tied().to(DEVICE), (tokens(),), freeze=True)
        expected = {"tokens": None, "embed.weight": "weight", "shift": "weight"}
        self.assertEqual(roles(exported), expected)

        other, x, path = Tied().to(DEVICE), tokens(), self.folder / "other.safetensors"
        checkpoint = {name: t for name, t in other.state_dict().items() if name != "embed.weight"}
        save_file({name: t.double() for name, t in checkpoint.items()}, path)
        for weights in path, checkpoint, other.state_dict():
            assert_close(fusec.compile(exported, weights=weights)(x), other(x))

    def test_what_is_saved_loads(self):
        model, x, path = Tied().to(DEVICE), tokens(), self.folder / "tied.json"
        fusec.export(model, (x,), path, freeze=True, save_weights=False)
        self.assertEqual(list(self.folder.iterdir()), [path])
        fusec.export(model, (x,), path, freeze=True)
        assert_close(fusec.compile(path, weights=path.with_suffix(".safetensors"))(x), model(x))

    def test_bad_weights_are_named(self):
        exported = fusec.export(Tied().to(DEVICE), (tokens(),), freeze=True)
        table = randn(11, 4)
        for weights, message in [
            ({"head.weight": table}, "'shift' is missing"),
            ({"head.weight": table.t()}, r"'head.weight' has the shape \[4, 11\]"),
            ({"head.weight": table.int()}, "does not convert"),
            ({"head.weight": table, "embed.weight": table + 1}, "different values"),
        ]:
            with self.assertRaisesRegex(fusec.Error, message):
                fusec.compile(exported.graph, weights=weights)
        save_file({"head.weight": table}, path := self.folder / "part.safetensors")
        with self.assertRaisesRegex(fusec.Error, "shift"):
            fusec.compile(exported, weights=path)(tokens())

    def test_a_weight_may_have_an_arguments_name(self):
        class Clash(nn.Linear):
            def forward(self, weight):
                return super().forward(weight)

        model, other, x = Clash(3, 2).to(DEVICE), Clash(3, 2).to(DEVICE), randn(4, 3)
        module = fusec.compile(fusec.export(model, (x,), freeze=True), weights=other.state_dict())
        assert_close(module(weight=x), other(x))

    def test_strided_weights_and_a_folded_norm(self):
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
        model[1].running_mean.normal_()
        model, x = model.to(DEVICE, memory_format=torch.channels_last), randn(2, 3, 5, 5)
        assert_close(fusec.compile(fusec.export(model, (x,), freeze=True))(x), model(x))

    def test_a_constant_never_hides_a_weight(self):
        model, x = nn.Linear(3, 2, bias=False), randn(3)
        model.joined = nn.Buffer(randn(4, 3), persistent=False)
        model.weight = nn.Parameter(model.joined[:2])
        with self.assertRaisesRegex(fusec.UnsupportedError, "shares memory with a weight"):
            fusec.export(model, (x,), freeze=True)

    def test_only_borrowed_weights_stay_alive(self):
        graph = self.folder / "g.fuse"
        graph.write_text(
            "weight a: f32[4]\nweight b: f32[4]\ninput x: f32[4]\ny = x * a + exp(b)\noutput y"
        )
        weights, x = {"a": randn(4), "b": randn(4)}, randn(4)
        expected = x * weights["a"] + weights["b"].exp()
        storages = {name: weakref.ref(t.untyped_storage()) for name, t in weights.items()}
        module = fusec.compile(graph, weights=weights)
        del weights
        gc.collect()
        self.assertEqual([n for n, s in storages.items() if s()], ["a"] * (DEVICE == "cuda"))
        assert_close(module(x), expected)
        del module
        self.assertIsNone(storages["a"]())


class StateTest(ExportCase):
    def test_a_zeroed_buffer_is_state(self):
        model, x = Tally().to(DEVICE), randn(4, 3)
        exported = fusec.export(model, (x,), freeze=True)
        self.assertEqual(roles(exported)["total"], "state")
        module = fusec.compile(exported)
        other, first = module.new_state(), module(x)
        assert_close(first, model(x))
        assert_close(module(x), model(x))
        assert_close(module(x, state=other), first)
        assert_close(module.state.tensors["total"], model.total)
        module.state.clear()
        assert_close(module(x), first)

    def test_a_buffer_that_is_assigned_is_state(self):
        class Last(Tally):
            def forward(self, x):
                before, self.total = self.total * 1, self.linear(x).detach()
                return before

        model, x = Last().to(DEVICE), randn(3)
        module = fusec.compile(fusec.export(model, (x,), freeze=True))
        for _ in range(2):
            assert_close(module(x), model(x))

    def test_any_other_updated_buffer_stays_an_argument(self):
        for start in 5.0, -0.0:
            model, x = Tally(start).to(DEVICE), randn(4, 3)
            eager, exported = copy.deepcopy(model), fusec.export(model, (x,), freeze=True)
            self.assertIsNone(roles(exported)["total"])
            module = fusec.compile(exported)
            for _ in range(2):
                assert_close(module(x), eager(x))
        with self.assertRaisesRegex(fusec.UnsupportedError, "not all zeros"):
            fusec.export(model, (x,), freeze=True, state=["total"])

    def test_a_state_takes_tensors_and_sizes(self):
        graph = self.folder / "g.fuse"
        graph.write_text(
            "symbol n with max=8\nstate sums: f32[n, 2]\nstate idle: f32[3]\n"
            "entry add\ninput x: f32[2]\ninput row: i64\nsums[row] += x\n"
            "entry read\ny = cumsum(sums, 0)\noutput y"
        )
        module, x, sums = fusec.compile(graph), randn(2), randn(3, 2)
        expected = sums.index_add(0, torch.tensor([1], device=DEVICE), x[None])
        taken, made = module.new_state({"sums": sums}), module.new_state(n=5)
        module.add(x, 1, state=taken)
        assert_close(sums, expected)
        assert_close(module.entries["read"](state=taken), expected.cumsum(0))
        assert_close(module.read(state=made), x.new_zeros(5, 2))
        for error, message, call in [
            (TypeError, "needs the sizes", module.read),
            (TypeError, "one of the entries", module),
            (TypeError, "not the state's symbols", lambda: module.new_state(m=2)),
            (fusec.RefusedError, "limits", lambda: module.new_state(n=9)),
            (fusec.RefusedError, "contiguous", lambda: module.new_state({"sums": randn(2, 3).t()})),
            (fusec.RefusedError, "overlaps", lambda: module.add(sums[0], 1, state=taken)),
        ]:
            with self.assertRaisesRegex(error, message):
                call()


class EntriesTest(ExportCase):
    def test_entries_share_weights_and_state(self):
        model, x = Tally().to(DEVICE), randn(4, 3)
        entries = {
            "add": fusec.Entry(model, (x,), dynamic_shapes=[{0: Dim("rows")}]),
            "read": fusec.Entry(model.read, (), outputs=["sum"]),
            "part": fusec.Entry(model.linear, (x,)),
        }
        path = self.folder / "tally.json"
        fusec.export_entries(model, entries, path)
        module = fusec.compile(path, weights=path.with_suffix(".safetensors"))
        assert_close(module.add(x[:3]), model(x[:3]))
        assert_close(module.read(), model.read())
        assert_close(module.part(x), model.linear(x))
        only = fusec.compile(path, ["--entry", "part,read"], weights=model.state_dict())
        assert_close(only.part(x), model.linear(x))
        self.assertEqual(module.read.manifest["outputs"][0]["name"], "sum")

    def test_an_argument_can_be_state_of_any_size(self):
        model, x, dims = nn.Linear(3, 2).to(DEVICE), randn(3), {"log": {0: Dim("rows")}}

        def push(x, log):
            log.copy_(torch.cat([model(x)[None], log[:-1]]))

        entries = {
            "push": fusec.Entry(push, (x, randn(4, 2)), dynamic_shapes=dims | {"x": None}),
            "read": fusec.Entry(lambda log: log * 1, (randn(4, 2),), dynamic_shapes=dims),
        }
        module = fusec.compile(fusec.export_entries(model, entries, state=["log"]))
        module.state = module.new_state(rows=3)
        module.push(x), module.push(-x)
        assert_close(module.read(), torch.stack([model(-x), model(x), x.new_zeros(2)]))

        entries["read"] = fusec.Entry(lambda log: log * 1, (randn(4, 2),))
        with self.assertRaisesRegex(fusec.UnsupportedError, "the entries give the state log as"):
            fusec.export_entries(model, entries, state=["log"])

    def test_each_entry_keeps_its_own_branches(self):
        model, x = nn.Linear(3, 3).to(DEVICE), randn(3)
        functions = {
            "a": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (model(x),)),
            "b": lambda x: torch.cond(x.sum() > 0, torch.exp, torch.neg, (model(x),)),
        }
        entries = {name: fusec.Entry(function, (x,)) for name, function in functions.items()}
        module = fusec.compile(fusec.export_entries(model, entries))
        for y in x.abs(), -x.abs():
            assert_close(module.a(y), model(y).sin() if y.sum() > 0 else model(y).cos())
            assert_close(module.b(y), model(y).exp() if y.sum() > 0 else -model(y))

    def test_an_update_under_another_name_is_refused(self):
        model = nn.Module()
        memory = torch.zeros(4, device=DEVICE)
        model.a, model.b = nn.Buffer(memory[:3]), nn.Buffer(memory[1:])
        entries = {
            "write": fusec.Entry(lambda: model.a.add_(1), ()),
            "read": fusec.Entry(lambda: model.b * 2, ()),
        }
        with self.assertRaisesRegex(fusec.UnsupportedError, "overlap, and one is updated"):
            fusec.export_entries(model, entries)

    def test_a_function_freezes_the_modules_that_it_names(self):
        a, b = (nn.Linear(3, 3, bias=False).to(DEVICE) for _ in range(2))
        for function, names in [
            (lambda x: a(x), ["weight"]),
            (lambda x: a(b(x)), ["a.weight", "b.weight"]),
        ]:
            exported, x = fusec.export(function, (randn(3),), freeze=True), randn(3)
            self.assertEqual(list(exported.weights), names)
            assert_close(fusec.compile(exported)(x), function(x))


class MetaTest(ExportCase):
    def test_a_model_without_weights_exports(self):
        with fusec.meta_parameters():
            model = Tied()
        path, real, x = self.folder / "tied.json", Tied().to(DEVICE), tokens()
        exported = fusec.export(model, (x.to("meta"),), path, freeze=True)
        self.assertTrue(model.head.weight.is_meta and model.head.weight is model.embed.weight)
        self.assertEqual(list(self.folder.iterdir()), [path])
        self.assertEqual(json.loads(path.read_text()), exported.graph)
        assert_close(fusec.compile(exported, weights=real.state_dict())(x), real(x))
        with self.assertRaisesRegex(fusec.Error, "'embed.weight' is missing"):
            fusec.compile(exported)

    def test_a_large_table_goes_with_the_weights(self):
        model, path, x = Tied().to(DEVICE), self.folder / "tied.json", tokens()
        with mock.patch("fusec.freezing.MOST_CONSTANT_BYTES", 40):
            exported = fusec.export(model, (x,), path, freeze=True)
        self.assertEqual(roles(exported)["offset"], "weight")
        assert_close(fusec.compile(path, weights=path.with_suffix(".safetensors"))(x), model(x))
        assert_close(fusec.compile(exported, weights=model.state_dict())(x), model(x))

    def test_values_are_never_made_up(self):
        with torch.device("meta"):
            tied, tally, x = Tied(), Tally(), torch.empty(4, 3)
        with self.assertRaisesRegex(fusec.UnsupportedError, "no checkpoint has scale"):
            fusec.export(tied, (tokens().to("meta"),), freeze=True)
        with self.assertRaisesRegex(fusec.UnsupportedError, "list it in `state`"):
            fusec.export(tally, (x,), freeze=True)
        exported = fusec.export(tally, (x,), freeze=True, state=["total"])
        self.assertEqual(roles(exported)["total"], "state")
