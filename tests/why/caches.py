"""Pods that load models on demand, and their reports."""

from serving.trained_model.cache_report import CacheCounts, CachedModel, CacheReport

MI = 1 << 20


def on_demand_pod(name):
    labels = {
        "serving.kserve.io/inferenceservice": "customers",
        "component": "predictor",
        "salver.dev/access": "counts",
        "salver.dev/model-loading": "on-demand",
    }
    return {"metadata": {"name": name, "namespace": "team", "labels": labels}}


def cached(name="cat", place="memory", *, hits=10, misses=1, load_seconds=0.042, is_kept=False):
    return CachedModel(name, place, MI, hits, misses, load_seconds, 3, is_kept)


def report(clock=10, **fields):
    """`fields` are the report's or its counts'."""
    counts = CacheCounts(**{name: fields.pop(name) for name in CacheCounts.__struct_fields__ if name in fields})
    memory = {"memory_used": 412 * MI, "memory_limit": 640 * MI, "is_measured": True, "room": 400 * MI}
    rest = {"process": "a", "listed": 10000, "loaded": 312, "disk_used": 0, "disk_limit": 0, "siblings": 1}
    return CacheReport(clock=clock, counts=counts, **memory | rest | {"models": []} | fields)
