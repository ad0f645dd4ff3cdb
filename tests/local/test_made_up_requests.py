"""The requests that `salver up` tries on a model that has no sample."""

import json

import pytest

from salver.local.made_up_requests import predictions_for


def tensor(name, datatype, shape=(-1,), **parameters):
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": parameters}


def requests_for(*inputs, prefers_v2=False):
    return list(predictions_for(json.dumps({"inputs": inputs}).encode(), prefers_v2=prefers_v2))


FIRST_INSTANCES = {
    "columns go by name": (
        [
            tensor("plan", "BYTES", categories=["basic", "pro"]),
            tensor("since", "BYTES", content_type="datetime"),
            tensor("seats", "INT64"),
            tensor("trial", "BOOL"),
            tensor("note", "BYTES"),
        ],
        [{"plan": "basic", "since": "2024-03-31", "seats": 1, "trial": True, "note": "text"}],
    ),
    "so does a lone one": ([tensor("age", "FP64")], [{"age": 1.0}]),
    "a matrix has rows": ([tensor("input-0", "FP32", (-1, 3))], [[1.0, 1.0, 1.0]]),
    "documents are a list": ([tensor("input-0", "BYTES")], ["text"]),
    "a fixed batch is filled": ([tensor("image", "UINT8", (2, -1, 2))], [[[1, 1]], [[1, 1]]]),
    "tensors go by name": ([tensor("ids", "INT64", (-1, 2)), tensor("k", "INT32")], [{"ids": [1, 1], "k": 1}]),
}


@pytest.mark.parametrize(("inputs", "instances"), FIRST_INSTANCES.values(), ids=list(FIRST_INSTANCES))
def test_the_first_request(inputs, instances):
    assert requests_for(*inputs)[0] == {"instances": instances}


def test_untyped_columns_are_guessed_at():
    requests = requests_for(tensor("a", "BYTES", untyped=True), tensor("b", "BYTES", untyped=True))

    guesses = [(1, 1), ("text", 1), (1, "text"), ("text", "text"), (None, None)]
    assert requests[:5] == [{"instances": [{"a": a, "b": b}]} for a, b in guesses]


def test_a_service_that_declares_v2_is_asked_in_v2_first():
    assert requests_for(tensor("x", "FP32", (-1, 2)), prefers_v2=True) == [
        {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1.0, 1.0]}]},
        {"instances": [[1.0, 1.0]]},
    ]


@pytest.mark.parametrize(
    "metadata", [b"Not found", b'{"inputs": []}', json.dumps({"inputs": [tensor("x", "FP32", (1 << 40,))]}).encode()]
)
def test_nothing_is_made_of_useless_metadata(metadata):
    assert list(predictions_for(metadata, prefers_v2=False)) == []
