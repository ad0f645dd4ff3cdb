"""What `salver top` shows of pods that load their models on demand."""

import msgspec
import pytest
from rich.console import Console

from salver.top.pages import cache_page
from salver.top.sampling import Sample, Samples
from salver.top.screen import Screen
from serving.access.reports import OTHER, Counts
from serving.kube.objects import Key
from tests.access.test_top import series
from tests.why.caches import MI, cached, on_demand_pod, report

A, B = (on_demand_pod(f"customers-predictor-58dc7cfb8b-{end}") for end in ("kzmvh", "x7w2q"))


def samples(taken, caches=(), counts=(), unread=None):
    return Samples(Sample(taken, list(counts)), Sample(taken, list(caches), unread or {}))


def shown(screen, earlier, later, width=80):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(screen.tables(earlier, later, width))
    return [line.rstrip() for line in capture.get().splitlines()]


def test_a_row_for_each_pod_fits_80_columns():
    busy = {"hits": 25000, "misses": 240, "refused": 3, "loads": 200, "evictions": 210}
    earlier = samples(0, [(A, report(hits=1000, loads=100, load_seconds=9)), (B, report())])
    later = samples(
        2,
        [
            (B, report(12, loaded=0, memory_used=1500 * MI, memory_limit=2048 * MI, is_measured=False)),
            (A, report(12, **busy, load_seconds=11, download_seconds=1.5)),
        ],
    )

    assert shown(Screen(), earlier, later) == [
        "NAME      POD      LOADED     MEMORY HIT/S MISS/S HIT% LOAD EVICT/S REFUSED",
        "customers kzmvh 312/10000  412/640Mi 12000    120  99% 35ms     105     1.5",
        "customers x7w2q   0/10000 ~1.5/2.0Gi     0      0    -    -       0       0",
    ]
    wide = shown(Screen(namespaces=True), earlier, later, 200)
    assert wide[1].split()[:2] == ["team", "customers-predictor-58dc7cfb8b-kzmvh"]


PROCESSES = {
    "one process is timed by its own clock": (report(10, hits=100), report(14, hits=120), 5),
    "a restart begins at zero": (report(10, hits=100), report(1, process="b", hits=6), 3),
    "the past of a pod that was not read is no spike": (None, report(900, hits=9000), 0),
    "counts that fall give no negative rate": (report(10, hits=100), report(12, hits=1), 0),
}


@pytest.mark.parametrize(("earlier", "later", "rate"), PROCESSES.values(), ids=list(PROCESSES))
def test_a_rate(earlier, later, rate):
    printed = Screen().to_json(samples(0, [(A, earlier)] if earlier else []), samples(2, [(A, later)]))

    assert [row["hitsPerSecond"] for row in printed["caches"]] == [rate]


def test_where_a_model_is():
    earlier = samples(0, [(A, report(models=[cached(hits=100)])), (B, report())])
    here = report(12, models=[cached("dog", "disk"), cached(hits=140, is_kept=True)], is_home=True)
    later = samples(2, [(A, here), (B, report(12))])

    assert shown(Screen(model="cat"), earlier, later) == [
        "POD   PLACE  HOME KEPT REQ/S HITS MISSES LOAD IDLE",
        "kzmvh memory yes  yes     20  140      1 42ms   3s",
        "x7w2q none   no   no       0    -      -    -    -",
    ]
    assert Screen(model="cat").to_json(earlier, later)["places"][0] == {
        "namespace": "team",
        "name": "customers",
        "pod": "customers-predictor-58dc7cfb8b-kzmvh",
        "place": "memory",
        "home": True,
        "kept": True,
        "requestsPerSecond": 20,
        "hits": 140,
        "misses": 1,
        "lastLoadSeconds": 0.042,
        "idleSeconds": 3,
    }


LABELS = {
    "a model with no label is not said to be idle": ([OTHER, OTHER], "0 ?", 2),
    "only the pods that have its label are counted": (["cat", OTHER], "1 4", 1),
    "a pod that labels every request has had none for it": (["dog", "dog"], "2 0", 0),
}


@pytest.mark.parametrize(("labels", "cells", "unlabelled"), LABELS.values(), ids=list(LABELS))
def test_the_requests_of_one_model(labels, cells, unlabelled):
    counts = [(pod, Counts("a", 1, [series(label, ok=8)])) for pod, label in zip((A, B), labels, strict=True)]
    screen, earlier, later = Screen(model="cat"), samples(0), samples(2, counts=counts)

    assert shown(screen, earlier, later)[1].split()[2:4] == cells.split()
    assert screen.to_json(earlier, later)["rows"][0]["unlabelledPods"] == unlabelled
    assert ["cat has no label" in note for note in screen.notes(later)] == [True] * bool(unlabelled)


def test_a_pod_that_gives_only_its_counts_is_named():
    later = samples(2, counts=[(A, Counts("a", 1, []))], unread={Key("team", "p"): "404\x1b"})

    assert Screen().notes(later) == [r"Pod team/p does not report its models: 404\x1b"]


PAGES = {
    "not JSON": b"<html>",
    "a count below zero": msgspec.json.encode(report(hits=-1)),
    "an amount that no float holds": msgspec.json.encode(report(memory_used=7)).replace(b":7,", b":%d," % 10**400),
    "a model's count below zero": msgspec.json.encode(report(models=[cached(hits=-1)])),
    "a place that is none": msgspec.json.encode(report(models=[cached(place="\x1b[2J")])),
}


@pytest.mark.parametrize("page", PAGES.values(), ids=list(PAGES))
def test_a_page_that_is_no_report_is_refused(page):
    with pytest.raises(ValueError, match=r"^its "):
        cache_page().parse(page)
