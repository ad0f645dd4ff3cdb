"""The meters of the graph and of each of its steps."""

from serving.http.meter import Meter


class Metrics:
    """Make every meter before the workers fork."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self.requests = Meter(workers)
        self.steps: dict[tuple[str, str], Meter] = {}

    def step(self, node: str, step: str) -> Meter:
        return self.steps.setdefault((node, step), Meter(self._workers))

    def write_as(self, worker: int) -> None:
        for meter in (self.requests, *self.steps.values()):
            meter.write_as(worker)
