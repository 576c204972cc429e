"""The graph's schema, the manifest and the stated limits, against the compiler."""

import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

from harness import CUDA_INCLUDE_DIR, ROOT, CommandTest

SCHEMA = json.loads((ROOT / "docs/graph.schema.json").read_text(encoding="utf-8"))
TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def faults(value: Any, schema: Any) -> Iterator[str]:
    """Checks the keywords that give a document its structure."""
    if "$ref" in schema:
        schema = SCHEMA["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    if (types := schema.get("type")) and TYPES[type(value)].isdisjoint(
        types if isinstance(types, list) else [types]
    ):
        yield f"{value!r} is no {types}"
    if isinstance(value, list):
        for item in value:
            yield from faults(item, schema.get("items", {}))
    if isinstance(value, dict):
        yield from (f"no {key}" for key in schema.get("required", []) if key not in value)
        for key, item in value.items():
            rule = schema.get("properties", {}).get(key, schema.get("additionalProperties", {}))
            yield from [f"unknown {key}"] if rule is False else faults(item, rule)


class Schema(CommandTest):
    def test_samples_conform(self) -> None:
        graphs = [path.read_text() for path in ROOT.glob("samples/*.json")]
        graphs += [self.fusec(path, "--emit=json").stdout for path in ROOT.glob("samples/*/*.fuse")]
        self.assertGreater(len(graphs), 36)
        for graph in graphs:
            self.assertEqual(list(faults(json.loads(graph), SCHEMA)), [])

    def test_keys_are_the_readers(self) -> None:
        empty: dict[str, Any] = {"inputs": [], "nodes": [], "outputs": []}
        stray = {"zzzzzz": 1}
        cases: list[tuple[Any, dict[str, Any]]] = [
            (SCHEMA, stray),
            (SCHEMA["$defs"]["symbol"], {"symbols": {"M": stray}}),
            (SCHEMA["$defs"]["input"], {"inputs": [stray]}),
            (SCHEMA["$defs"]["node"], {"nodes": [stray]}),
            (SCHEMA["$defs"]["argument"], {"nodes": [{"op": "f", "args": [stray]}]}),
            (SCHEMA["$defs"]["output"], {"outputs": [stray]}),
        ]
        for rule, part in cases:
            self.assertIn("unknown zzzzzz", faults(empty | part, SCHEMA))
            message = self.fusec("-", input=json.dumps(empty | part), status=1).stderr
            self.assertIn(f"its keys are {', '.join(rule['properties'])}\n", message)


class Manifest(CommandTest):
    GRAPH = """
        input on: bool
        input x: f32[M]
        input z: c128
        input w: f32[N]
        input off: bool
        input last: bool
        y = (x + w + rand_like(x)) * z
        output y
    """

    def test_agrees_with_the_header(self) -> None:
        for graph in [self.GRAPH, "input on: bool", "graph"]:
            manifest = json.loads(self.emit("manifest", "--name=k", graph=graph))
            facts = [
                f"sizeof(k_args) == {manifest['args_bytes']}",
                f"_Alignof(k_args) == {manifest['args_alignment']}",
                *(f"offsetof(k_args, {f['name']}) == {f['offset']}" for f in manifest["fields"]),
                *(f"{s['name']} == {s['value']}" for s in manifest["statuses"]),
            ]
            source = self.emit("h", "--name=k", graph=graph)
            source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
            self.assertEqual(len(manifest["functions"]), 7)
            for function in manifest["functions"].values():
                parameters = ", ".join(function["parameters"])
                source += f"{function['result']} (*to_{function['name']})({parameters})"
                source += f" = {function['name']};\n"
            cc = ["cc", "-Werror", "-fsyntax-only", f"-I{CUDA_INCLUDE_DIR}", "-xc", "-"]
            subprocess.run(cc, input=source, text=True, check=True)

    def test_the_manual_has_every_key(self) -> None:
        keys = set(re.findall(r'"(\w+)":', self.emit("manifest", graph=self.GRAPH)))
        manual = (ROOT / "docs/manifest.md").read_text(encoding="utf-8")
        self.assertEqual(keys - set(re.findall(r"`(\w+)`", manual)), set())


class Limits(CommandTest):
    def test_each_is_refused(self) -> None:
        for graph, message in [
            (" " * (16 * 2**20 + 1), "limit of 16777216 bytes"),
            (f"y = {'(' * 101}1{')' * 101}", "limit of 100 levels"),
            (f'input x: f32["{"(" * 501}M{")" * 501}"]', "nest"),
            ("f()\n" * 100_001, "limit of 100000 nodes"),
            (f"input x: f32{[1] * 65}", "at most 64 axes"),
            (f"y = zeros({[1] * 65})", "at most 64 axes"),
            (f"input x: f32[{2**63}]", "64 bits"),
            (f"input x: f32[{2**32}, {2**32}]\noutput x", "64 bits"),
        ]:
            with self.subTest(graph[:30]):
                self.assertIn(message, self.fusec("-", input=graph, status=1).stderr)
