"""What the manager believes, for /snapshotz and SIGUSR2.

It holds names and versions and never an object's contents, since people put credentials in specs and annotations.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from serving.context import Context
from serving.kube.client import path_of
from serving.kube.controller import Controller
from serving.kube.informer import Informer
from serving.kube.objects import Manifest, key_of


def take_snapshot(context: Context, controllers: Sequence[Controller], leading: bool) -> Manifest:
    return {
        "version": 1,
        "leading": leading,
        "serverVersion": "{}.{}".format(*context.cluster.server_version),
        "configurationErrors": [str(error) for error in context.config.errors],
        "caches": [_cache(informer) for informer in context.cluster.informers],
        "queues": [_queue(controller) for controller in controllers],
    }


def _cache(informer: Informer[Any]) -> Manifest:
    return {
        "path": path_of(informer.kind),
        **informer.selectors,
        "synced": informer.synced,
        "available": informer.available,
        "lastError": informer.last_error and str(informer.last_error),
        "resourceVersions": {str(key_of(obj)): obj["metadata"]["resourceVersion"] for obj in informer.list()},
    }


def _queue(controller: Controller) -> Manifest:
    queue, now, loop_now = controller.queue, time.monotonic(), asyncio.get_running_loop().time()
    return {
        "controller": controller.name,
        "workers": controller.workers,
        "waiting": [str(key) for key in (*queue.changed, *queue.routine)],
        "secondsInWork": {str(key): round(now - began, 3) for key, began in queue.in_work.items()},
        "secondsUntilDue": {str(key): round(timer.when() - loop_now, 3) for key, timer in queue.scheduled.items()},
        "failures": {str(key): count for key, count in controller.retries.failures.items()},
    }
