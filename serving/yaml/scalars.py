"""What an unquoted YAML scalar means to kubectl, which reads YAML 1.1: `yes` is true and `010` is 8."""

import math
import re

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in (("y,yes,true,on", True), ("n,no,false,off", False), (",~,null", None))
    for word in words.split(",")
    for spelling in (word, word.capitalize(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]+)|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_MAX_INTEGER_LENGTH = 70


def resolve(text: str) -> Scalar:
    """Raises ValueError for infinity and not-a-number, which JSON cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that JSON can hold; put it in quotes")
    digits = text.replace("_", "")
    if len(digits) <= _MAX_INTEGER_LENGTH and (integer := _INTEGER.fullmatch(digits)):
        whole = int(digits, 8 if integer["octal"] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # On its way through JSON, 1.0 becomes 1.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text
