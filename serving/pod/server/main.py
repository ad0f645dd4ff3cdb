"""The entry point. It imports the server late, so that a missing extra gets a message instead of a traceback."""

import signal
from collections.abc import Sequence

from serving.pod.server.formats import LoadError
from serving.pod.server.options import parse_options
from serving.pod.termination import fail
from serving.startup import lasting_objects


def main(arguments: Sequence[str]) -> int:
    options = parse_options(arguments)
    try:
        with lasting_objects():
            from serving.pod.server.serve import StartError, serve
    except ModuleNotFoundError as error:
        return fail(
            f"The model server needs the Python package {error.name}. "
            "Install salver[sklearn], salver[xgboost], salver[lightgbm] or salver[onnx]."
        )

    try:
        return serve(options)
    except KeyboardInterrupt:  # While it was still loading.
        return 128 + signal.SIGINT
    except (LoadError, StartError) as error:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Another worker's failure must not cut the message short.
        return fail(str(error))
