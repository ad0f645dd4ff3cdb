"""What the names of a model's files say about its format."""

from collections.abc import Collection
from fnmatch import fnmatch

from salver.from_model.service import GGUF, HUGGING_FACE

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


def language_model_in(names: Collection[str]) -> tuple[str, tuple[str, ...]] | None:
    """The format and the server's arguments, if these are the files of a language model's folder."""
    if "config.json" in names and any(fnmatch(name, weights) for name in names for weights in _WEIGHTS):
        # sentence-transformers writes this file, and the server never infers that task.
        return HUGGING_FACE, ("--task=text_embedding",) if "modules.json" in names else ()
    return (GGUF, ()) if any(name.lower().endswith(".gguf") for name in names) else None
