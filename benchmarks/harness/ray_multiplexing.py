"""A Ray Serve application that multiplexes pickled models. It runs in a Python that has Ray, and not Salver."""

import argparse
import json
import pickle
import signal
import time
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response


def application(files: str, replicas: int, models_per_replica: int, max_ongoing_requests: int) -> Any:
    @serve.deployment(
        num_replicas=replicas, max_ongoing_requests=max_ongoing_requests, ray_actor_options={"num_cpus": 0}
    )
    class Models:
        async def __init__(self) -> None:  # type: ignore[misc]
            import sklearn.neural_network  # noqa: F401 - or a request would wait for it

            self._http = aiohttp.ClientSession(raise_for_status=True)

        @serve.multiplexed(max_num_models_per_replica=models_per_replica)
        async def load(self, name: str) -> tuple[Any, float]:
            async with self._http.get(f"{files}/{name}/model.joblib") as file:
                return pickle.loads(await file.read()), time.monotonic()

        async def __call__(self, request: Request) -> Response:
            rows, began = np.array(json.loads(await request.body())["instances"]), time.monotonic()
            model, loaded = await self.load(serve.get_multiplexed_model_id())
            answer = json.dumps({"predictions": model.predict(rows).tolist()})
            return Response(answer, headers={"x-miss": "1"} if loaded > began else None, media_type="application/json")

    return Models.bind()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", required=True, help="The URL under which each model has a folder.")
    for flag in ("--port", "--replicas", "--models-per-replica", "--max-ongoing-requests"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--ready-file", type=Path, required=True, help="Made once every replica is running.")
    options = parser.parse_args()

    ray.init(address="local", include_dashboard=False, log_to_driver=False, object_store_memory=2**28)
    quiet = {"enable_access_log": False, "log_level": "WARNING"}
    serve.start(http_options={"port": options.port}, logging_config=quiet)
    models = application(options.files, options.replicas, options.models_per_replica, options.max_ongoing_requests)
    serve.run(models, logging_config=quiet)
    options.ready_file.touch()
    signal.pause()


if __name__ == "__main__":
    main()
