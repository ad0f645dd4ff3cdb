"""Figures, in as few characters as a table can spare."""

_MEBI, _GIBI = 1 << 20, 1 << 30


def rate(value: float) -> str:
    return f"{value:.2g}" if 0 < value < 10 else f"{value:.0f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{rate(seconds * 1000)}ms" if seconds < 1 else f"{rate(seconds)}s"


def age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def percent(fraction: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "-" if fraction is None else f"{int(round(fraction * 100, 9))}%"


def bytes_of(used: int, limit: int) -> str:
    """Such as 412/640Mi. A limit of zero is none."""
    unit, size, digits = ("Gi", _GIBI, 1) if max(used, limit) >= _GIBI else ("Mi", _MEBI, 0)
    return "/".join(f"{amount / size:.{digits}f}" for amount in ((used, limit) if limit else (used,))) + unit
