"""The messages of the Open Inference Protocol, with the fields that this server reads or writes.

They are described here, in a pool of their own, since generated code would tie Salver to one version of protobuf and
clash with that of a client library which a model imports.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "NUMBER TYPE NAME". A type that ends in * is repeated. On the wire, a map is a list of pairs.
_MESSAGES = {
    "Empty": "",
    "Flag": "1 bool value",
    "Named": "1 string name",
    "Health": "1 int32 status",
    "ServerMetadata": "1 string name, 2 string version, 3 string* extensions",
    "ModelMetadata": "1 string name, 3 string platform, 4 TensorInfo* inputs, 5 TensorInfo* outputs, "
    "6 Pair* properties",
    "TensorInfo": "1 string name, 2 string datatype, 3 int64* shape",
    "Pair": "1 string key, 2 string value",
    "InferRequest": "1 string model_name, 3 string id, 4 Parameter* parameters, 5 Tensor* inputs, 6 Wanted* outputs, "
    "7 bytes* raw_input_contents",
    "InferResponse": "1 string model_name, 3 string id, 5 Tensor* outputs, 6 bytes* raw_output_contents",
    "Tensor": "1 string name, 2 string datatype, 3 int64* shape, 4 Parameter* parameters, 5 Contents contents",
    "Wanted": "1 string name, 2 Parameter* parameters",
    "Parameter": "1 string key, 2 Value value",
    "Value": "3 string string_param",
    "Contents": "1 bool* bool_contents, 2 int32* int_contents, 3 int64* int64_contents, 4 uint32* uint_contents, "
    "5 uint64* uint64_contents, 6 float* fp32_contents, 7 double* fp64_contents, 8 bytes* bytes_contents",
    # KServe has the model's name first. Triton has a repository's there, and the model's second.
    "Change": "1 string first_name, 2 string second_name",
    "Changed": "1 string model_name, 2 bool is_done",
    "IndexRequest": "2 bool ready",
    "Index": "1 IndexEntry* models",
    "IndexEntry": "1 string name, 3 string state, 4 string reason",
}


@cache
def message(name: str) -> Any:
    """Its class."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for number, kind, field_name in (field.split() for field in fields.split(",") if field):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = described.field.add(name=field_name, number=int(number), label=label)
            if (kind := kind.removesuffix("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
