"""A service's name, from the place of its model."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

# Of a label's 63 characters, the children's names and the namespace in a host name need the rest.
_LONGEST = 40
_FALLBACK = "model"
_SUFFIXES = re.compile(r"(\.(joblib|pkl|pickle|tar))?\.[a-z][a-z0-9]{0,7}$", re.IGNORECASE)
_SAYS_NOTHING = re.compile(r"|v?\d+|(saved-|ml|best-|final-)?models?|artifacts|data|latest|main|outputs?|resolve")


def name_for(parts: Sequence[str], *, is_file: bool) -> str:
    """After the last part of a path that says something, so `churn/3/model.joblib` gives `churn`."""
    *folders, last = parts or [""]
    slugs = map(_slug, [_SUFFIXES.sub("", last) if is_file else last, *reversed(folders)])
    name = next((slug for slug in slugs if not _SAYS_NOTHING.fullmatch(slug)), _FALLBACK)
    if name[0].isdecimal():
        name = f"{_FALLBACK}-{name}"
    if len(name) <= _LONGEST:
        return name
    # Long names tend to differ only at their ends, in a date or a run's number.
    digest = hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{name[: _LONGEST - len(digest) - 1].rstrip('-')}-{digest}"


def _slug(text: str) -> str:
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return "-".join(re.findall(r"[a-z0-9]+", unaccented.casefold()))
