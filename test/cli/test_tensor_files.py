"""Safetensors files and sharded checkpoints, as constants and as fusec-run's inputs."""

import json
import resource
import zipfile

from harness import CommandTest

CONSTANT = 'y = constant("{}", w)\noutput y'
INPUT = "input w: u8[4]\ny = w + 1\noutput y"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n"


class TensorFiles(CommandTest):
    def save(self, name: str, **tensors: tuple[str, int, bytes | int]) -> None:
        """Each tensor is a dtype, a length, and its bytes or the size of a hole in the file."""
        header, end = {}, 0
        for key, (dtype, length, data) in tensors.items():
            start, end = end, end + (data if isinstance(data, int) else len(data))
            header[key] = {"dtype": dtype, "shape": [length], "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        with open(self.write(name, ""), "wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for _, _, data in tensors.values():
                file.seek(data, 1) if isinstance(data, int) else file.write(data)
            file.truncate()

    def save_shards(self) -> str:
        self.save("m/1.safetensors", other=("U8", 1, b"\0"))
        self.save("m/2.safetensors", w=("U8", 4, b"abcd"))
        places = {"other": "1.safetensors", "w": "2.safetensors", "far": "absent.safetensors"}
        self.write("m/model.safetensors.index.json", json.dumps({"weight_map": places}))
        return "m/model.safetensors.index.json"

    def commands(self, path: str) -> list[list[str]]:
        self.write("constant.fuse", CONSTANT.format(path))
        self.write("input.fuse", INPUT)
        flags = ["--device=reference", "--outputs=out"]
        return [["constant.fuse", *flags], ["input.fuse", "--inputs", path, *flags]]

    def check_reads(self, path: str, **options: object) -> None:
        for command, expected in zip(self.commands(path), [b"abcd", b"bcde"], strict=True):
            self.fusec_run(*command, **options)
            self.assertEqual((self.folder / "out").read_bytes()[-4:], expected)

    def check_refused(self, path: str, cause: str) -> None:
        for command in self.commands(path):
            self.assertIn(cause, self.fusec_run(*command, status=1))

    def test_unused_tensors_may_have_any_dtype(self) -> None:
        unused = {"a": ("U64", 1, b"12345678"), "c": ("F4", 2, b"1")}
        self.save("w.safetensors", **unused, w=("U8", 4, b"abcd"))
        self.check_reads("w.safetensors")
        self.save("w.safetensors", w=("U64", 1, b"abcdefgh"))
        self.check_refused("w.safetensors", "the tensor 'w' has the unsupported dtype 'U64'")

    def test_unused_tensors_take_no_memory(self) -> None:
        def limit_memory() -> None:
            resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

        self.save("w.safetensors", large=("U8", 4 << 30, 4 << 30), w=("U8", 4, b"abcd"))
        self.check_reads("w.safetensors", preexec_fn=limit_memory)

    def test_shards(self) -> None:
        index = self.save_shards()
        self.check_reads(index)
        self.fusec("constant.fuse", "-o", "k.h", "-MD")
        self.assertEqual(self.read("k.d"), f"k.h: constant.fuse m/2.safetensors {index}\n")

    def test_shards_that_are_links(self) -> None:
        """As in Hugging Face's cache."""
        index = self.save_shards()
        for number, name in enumerate([index, "m/2.safetensors"]):
            (self.folder / name).rename(self.folder / f"blob{number}")
            (self.folder / name).symlink_to(f"../blob{number}")
        self.check_reads(index)

    def test_bad_indexes(self) -> None:
        self.save_shards()
        for text, cause in [
            ("{", "not valid JSON"),
            ("[]", "no object 'weight_map'"),
            ('{"weight_map": {"w": 1}}', "'w' needs the name of a file"),
            ('{"weight_map": {"w": "1.safetensors"}}', "in 'm/1.safetensors', which lacks it"),
            ('{"weight_map": {"w": "3.safetensors"}}', "cannot read 'm/3.safetensors'"),
            ('{"weight_map": {"W": "2.safetensors"}}', "no tensor 'w'; did you mean 'W'?"),
        ]:
            with self.subTest(text):
                self.write("m/index.json", text)
                self.check_refused("m/index.json", cause)

    def test_lfs_pointers(self) -> None:
        index = self.save_shards()
        for path in ["m/2.safetensors", index]:
            self.write(path, POINTER)
            self.check_refused(path, f"'{path}' is a Git LFS pointer")
            self.check_refused(index, f"'{path}' is a Git LFS pointer")

    def test_a_pytorch_checkpoint(self) -> None:
        with zipfile.ZipFile(self.folder / "model.bin", "w") as archive:
            archive.writestr("model/data.pkl", "")
        self.check_refused("model.bin", "it is a zip archive, as a PyTorch checkpoint is")

    def test_outputs_never_replace_a_file_that_is_read(self) -> None:
        index = self.save_shards()
        (self.folder / "link").symlink_to("m/2.safetensors")
        commands = self.commands(index)
        before = self.files()
        for *command, _ in commands:
            for path in [command[0], index, "m/2.safetensors", "link"]:
                self.assertIn("is an input", self.fusec_run(*command, "--outputs", path, status=1))
        self.assertEqual(self.files(), before)
