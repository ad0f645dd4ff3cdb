"""Where the bytes of a user's file or request become text."""

from json import detect_encoding


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises UnicodeDecodeError, as `errors` allows."""
    # Joining files with `cat` leaves their marks at the start of a line.
    return data.decode(detect_encoding(data), errors).replace("\n\ufeff", "\n")


def encode_like(text: str, original: bytes) -> bytes:
    """The text in the encoding that `original` was saved in."""
    return text.encode(detect_encoding(original))
