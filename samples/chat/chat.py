"""Talks to build/chat in text: applies the model's chat template, and decodes the answers."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from huggingface_hub import snapshot_download
from numpy import array
from transformers import AutoTokenizer, TextStreamer


def read_answer(pipe: IO[str]) -> Iterator[int]:
    """The tokens of one line, each as soon as it comes."""
    digits = ""
    while (character := pipe.read(1)) != "\n":
        if not character:
            sys.exit(1)  # The program has said why.
        if character == " ":
            yield int(digits)
        digits = "" if character == " " else digits + character


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", default=Path(__file__).parent / "build/chat")
    parser.add_argument("--context", type=int, default=2048)
    parser.add_argument("--most-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=0.7, help="0 is greedy")
    parser.add_argument("--top-k", type=int, default=50, help="from 1 to 256")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    folder = args.model
    if not os.path.isdir(folder):
        folder = snapshot_download(args.model, allow_patterns=["model*.safetensors*"])
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    settings = [args.context, args.most_tokens, args.temperature, args.top_k, args.top_p, args.seed]
    command = [args.program, folder, *map(str, [*settings, tokenizer.eos_token_id])]

    messages, cached = [], list[int]()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as chat:
        assert chat.stdin and chat.stdout
        for line in sys.stdin:
            messages.append({"role": "user", "content": line.strip()})
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)[
                "input_ids"
            ]
            position = len(os.path.commonprefix([cached, prompt[:-1]]))
            print(position, len(prompt) - position, *prompt[position:], file=chat.stdin, flush=True)

            answer, streamer = [], TextStreamer(tokenizer, skip_special_tokens=True)
            for token in read_answer(chat.stdout):
                answer.append(token)
                streamer.put(array([token]))
            streamer.end()
            text = tokenizer.decode(answer, skip_special_tokens=True)
            messages.append({"role": "assistant", "content": text})
            cached = prompt + answer[:-1]  # The last token was drawn, but never read.
    sys.exit(chat.returncode)


if __name__ == "__main__":
    main()
