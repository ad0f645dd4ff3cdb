"""The command line: the SDK's flags, those that KServe's stock servers add, and the address to listen on."""

import argparse
import sys
from collections.abc import Sequence

from kserve.model_server import parser as sdk_parser

from serving.flags import HOST_DEFAULT, bind_host
from serving.pod.server.formats import FORMATS


def parse_options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="salver model-server",
        description="Serve scikit-learn, XGBoost, LightGBM and ONNX models over the V1, V2 and gRPC protocols.",
        epilog="Example:\n  salver model-server --model_name iris --model_dir ./iris --bind_address 127.0.0.1",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[sdk_parser],
    )
    parser.add_argument(
        "--model_dir",
        default="/mnt/models",
        help="A folder or URI that holds one model's file, or a folder with one subfolder for each of many models.",
    )
    parser.add_argument(
        "--framework",
        type=str.lower,
        choices=["", *FORMATS],
        metavar="{" + ",".join(FORMATS) + "}",
        default="",
        help="The library to import at start, and to prefer in a folder with files of several. "
        "Otherwise each model's file says which it needs.",
    )
    parser.add_argument(
        "--nthread", type=int, default=1, help="Threads for one XGBoost, LightGBM or ONNX prediction. Default: 1."
    )
    parser.add_argument(
        "--bind_address",
        type=bind_host,
        default="",
        help=f"The only address that the HTTP and gRPC ports listen on. {HOST_DEFAULT}",
    )
    # A service's arguments were written for one of KServe's servers, and those ignore what they do not know.
    options, unknown = parser.parse_known_args(arguments)
    if names := [argument.partition("=")[0] for argument in unknown if argument.startswith("-")]:
        print(f"Ignoring unknown flags: {' '.join(names)}", file=sys.stderr)
    return options
