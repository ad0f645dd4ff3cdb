"""The entry point. It imports the SDK late, so that a missing extra gets a message instead of a traceback."""

from collections.abc import Sequence

from serving.pod.server.formats import LoadError
from serving.pod.termination import fail
from serving.startup import lasting_objects


def main(arguments: Sequence[str]) -> int:
    try:
        with lasting_objects():
            from serving.pod.server.options import parse_options
            from serving.pod.server.serve import ListenError, serve
    except ModuleNotFoundError as error:
        return fail(
            f"The model server needs the Python package {error.name}. "
            "Install salver[sklearn], salver[xgboost], salver[lightgbm] or salver[onnx]."
        )

    try:
        serve(parse_options(arguments))
    except (LoadError, ListenError) as error:
        return fail(str(error))
    return 0
