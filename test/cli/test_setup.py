"""What tools/setup.sh asks of the system. Stand-ins record its commands, and run none."""

import os
import subprocess

from harness import ROOT, CommandTest


class Setup(CommandTest):
    def commands(self, has_llvm: bool, **variables: str) -> str:
        """Those that it gives to sudo, with their input."""
        for name, body in [
            ("id", "echo 1000"),
            ("sudo", 'echo "$*" >>"$LOG"; [ "$1" != tee ] || cat >>"$LOG"'),
            ("dpkg-query", "exit 1"),
            ("apt-cache", f"exit {int(not has_llvm)}"),
        ]:
            self.write(f"bin/{name}", f"#!/bin/sh\n{body}\n").chmod(0o755)
        path = f"{self.folder}/bin:{os.environ['PATH']}"
        environment = {"PATH": path, "LOG": str(self.write("log", "")), **variables}
        script = "source tools/common.sh; install_packages llvm-22-dev"
        subprocess.run(
            ["bash", "-c", script], cwd=ROOT, env=environment, check=True, capture_output=True
        )
        return self.read("log")

    def test_llvm_comes_from_the_distribution_if_it_can(self) -> None:
        commands = self.commands(has_llvm=True)
        self.assertRegex(commands, r"apt-get install .* llvm-22-dev\n$")
        self.assertNotIn("deb ", commands)

    def test_else_from_the_llvm_project_or_a_mirror(self) -> None:
        mirror = "https://mirror.example/llvm"
        for url, variables in [("https://apt.llvm.org", {}), (mirror, {"LLVM_APT_URL": mirror})]:
            commands = self.commands(False, **variables)
            self.assertIn(f"curl -fsSL {url}/llvm-snapshot.gpg.key", commands)
            self.assertRegex(commands, rf"deb \[signed-by=.*\] {url}/(\w+)/ llvm-toolchain-\1-22 ")
            self.assertRegex(commands, r"apt-get install .* llvm-22-dev\n$")
