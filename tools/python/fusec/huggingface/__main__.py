"""python -m fusec.huggingface MODEL -o GRAPH.json"""

import argparse
import sys

from ..aten import TORCH_DTYPES
from ..errors import Error
from .causal_lm import export_causal_lm


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m fusec.huggingface",
        description="Exports a causal language model from its config, without reading its weights.",
    )
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("-o", dest="path", required=True, help="the graph's file")
    parser.add_argument("--name", help="the prefix of the C names; default: the model's class")
    parser.add_argument("--dtype", choices=["f16", "bf16", "f32"], help="default: the config's")
    parser.add_argument("--max-batch", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--max-context", type=int, help="default: the config's limit on positions")
    parser.add_argument("--sample", action="store_true", help="add the entry `sample`")
    options = vars(parser.parse_args())
    options["dtype"] = TORCH_DTYPES.get(options["dtype"])
    try:
        export_causal_lm(**options)
    except (Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


main()
