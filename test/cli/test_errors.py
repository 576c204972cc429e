"""Messages, exit statuses, and what a failed run leaves behind."""

import ctypes
import os
import resource
import signal
import subprocess

from harness import FUSEC, CommandTest


class BadGraphs(CommandTest):
    def test_text_error_shows_the_line(self) -> None:
        self.write("bad.fuse", "input x: f32[4]\n\ty = sotfmax(x, -1)\n")
        self.assertEqual(
            self.fusec("bad.fuse", "-o", "k.cubin", status=1).stderr,
            "bad.fuse:2:6: error: unknown op 'sotfmax'; did you mean 'softmax'?\n"
            "\ty = sotfmax(x, -1)\n"
            "\t    ^\n",
        )

    def test_json_error_shows_the_line(self) -> None:
        self.assertEqual(
            self.fusec("-", input='{\r\n  "ndoes": []\r\n}', status=1).stderr,
            "<stdin>:2:3: error: unknown key 'ndoes' in a graph; did you mean 'nodes'?\n"
            '  "ndoes": []\n'
            "  ^\n",
        )

    def test_op_errors_point_at_the_operand(self) -> None:
        inputs = "input x: f32[2, 3]\ninput w: f32[4]\n"
        for statement, column, words in [
            ("y = x + w", 9, ["add", "'w'", "[4]"]),
            ("y = relu(z)", 10, ["'z'"]),
            ("y = sum(x, [2])", 12, ["sum", "2"]),
            ("y = sum(x, [0], keepdims=true)", 17, ["'keepdims'", "'keepdim'"]),
            ("y = _to_copy(x, dtype=f31)", 23, ["'f31'"]),
            ("x = relu(w)", 1, ["'x'"]),
            ("output nothing", 8, ["'nothing'"]),
        ]:
            with self.subTest(statement):
                message = self.fusec("-", input=inputs + statement, status=1).stderr.splitlines()[0]
                self.assertRegex(message, rf"^<stdin>:3:{column}: error: ")
                for word in words:
                    self.assertIn(word, message)

    def test_the_extension_json_rules_out_text(self) -> None:
        self.write("g.JSON", "// a graph\n{}")
        self.assertIn("1:1: error: JSON has no comments", self.fusec("g.JSON", status=1).stderr)

    def test_unreadable_inputs(self) -> None:
        for path, cause in [
            ("missing.json", "No such file"),
            (".", "Is a directory"),
            ("/dev/zero", "it is larger than the limit"),
        ]:
            message = self.fusec(path, status=1).stderr
            self.assertIn(f"fusec: error: cannot read '{path}': {cause}", message)


class BadUsage(CommandTest):
    def test_messages(self) -> None:
        self.assertIn("no graph was given", self.fusec(status=2).stderr)
        for arguments, message in [
            ("--fastmath", "unknown flag '--fastmath'; did you mean '--fast-math'?"),
            ("other.fuse", "unexpected argument 'other.fuse'"),
            ("-o", "-o"),
            ("-o k.so", "cannot tell what to write to 'k.so'"),
            ("--emit sass", "not 'sass'"),
            ("--emit c,h -o -", "several kinds of output need -o FILE"),
            ("--arch sm_70", "sm_70"),
            ("--arch sm_80,sm_90 -o k.cubin", "several need a .fatbin or a .c"),
            ("-D M", "-D takes SYMBOL=INTEGER, not 'M'"),
            ("-D M=4k", "-D takes SYMBOL=INTEGER, not 'M=4k'"),
            ("--autocast f32", "--autocast takes f16 or bf16"),
            ("--index-errors clamp", "--index-errors takes trap, flag or ignore"),
            ("--print-after simplfy", "did you mean 'simplify'?"),
            ("-MD", "-MD and -MF need -o FILE"),
        ]:
            with self.subTest(arguments):
                self.assertIn(message, self.fusec("g.fuse", *arguments.split(), status=2).stderr)
        self.assertEqual(list(self.files()), ["g.fuse"])


class FailedRuns(CommandTest):
    """Each test fails to replace three outputs, and must leave every file as it was."""

    def setUp(self) -> None:
        super().setUp()
        for name in ["k.cubin", "k.h", "k.c"]:
            self.write(name, "earlier")
        self.write("bad.fuse", "output y")
        self.write("cuda/bin/ptxas", '#!/bin/sh\nkill -INT "$PPID"\n').chmod(0o755)
        (self.folder / "tmp").mkdir()
        self.environment = {**os.environ, "TMPDIR": str(self.folder / "tmp")}
        self.before = self.files()

    def tearDown(self) -> None:
        self.assertEqual(self.files(), self.before)
        self.assertEqual(list((self.folder / "tmp").iterdir()), [])

    def message(self, *arguments: str, graph: str = "g.fuse") -> str:
        return self.fusec(graph, "-o", "k.cubin", *arguments, status=1, env=self.environment).stderr

    def test_bad_graph(self) -> None:
        self.assertIn("bad.fuse:1:8: error", self.message(graph="bad.fuse"))

    def test_failing_ptxas(self) -> None:
        self.assertIn("no-such-option", self.message("-Xptxas", "--no-such-option"))

    def test_missing_ptxas(self) -> None:
        self.assertIn("ptxas", self.message("--cuda-path", "tmp"))

    def test_unwritable_last_output(self) -> None:
        self.assertIn("cannot write 'nowhere/k.d'", self.message("-MF", "nowhere/k.d"))

    def test_unwritable_folders(self) -> None:
        def obey_permissions() -> None:
            """Even root does, once it has given up the capability to override them."""
            pr_capbset_drop, cap_dac_override = 24, 1
            ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)

        for folder in [self.folder, self.folder / "tmp"]:
            folder.chmod(0o555)
            self.addCleanup(folder.chmod, 0o755)
            if subprocess.run(["test", "-w", folder], preexec_fn=obey_permissions).returncode == 0:
                self.skipTest("permissions do not bind this user")
            result = self.fusec(
                "g.fuse",
                "-o",
                "k.cubin",
                status=1,
                env=self.environment,
                preexec_fn=obey_permissions,
            )
            self.assertRegex(result.stderr, r"cannot (write|create).*: Permission denied")

    def test_input_as_output(self) -> None:
        self.assertIn("cannot write './g.fuse': it is an input", self.message("-MF", "./g.fuse"))

    def test_full_disk(self) -> None:
        def limit_files() -> None:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

        result = self.fusec("g.fuse", "-o", "k.h", status=1, preexec_fn=limit_files)
        self.assertIn("cannot write 'k.h': File too large", result.stderr)

    def test_full_standard_output(self) -> None:
        with open("/dev/full", "w") as full:
            command = [str(FUSEC), "g.fuse", "--emit", "json"]
            result = subprocess.run(command, cwd=self.folder, stdout=full, stderr=subprocess.PIPE)
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"No space left on device", result.stderr)

    def test_interrupt_during_ptxas(self) -> None:
        self.fusec(
            *["g.fuse", "-o", "k.cubin", "--cuda-path", "cuda"],
            status=-signal.SIGINT,
            env=self.environment,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
