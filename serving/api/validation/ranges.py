"""Numbers that KServe admits whatever their value, though only some values work."""

from collections.abc import Iterator, Mapping

from serving.api.problems import Problem, unworkable


def check_range(path: str, fields: Mapping[str, int | None], least: int, most: int | None = None) -> Iterator[Problem]:
    """`fields` are those below `path`, by name."""
    for field, number in fields.items():
        if not isinstance(number, int):
            continue
        if most is not None and not least <= number <= most:
            yield unworkable(f"{path}.{field}", f"{number} is out of range", f"use {least} to {most}")
        elif number < least:
            cause = f"{number} is negative" if number < 0 else f"{number} is below {least}"
            yield unworkable(f"{path}.{field}", cause, f"use {least} or more")
