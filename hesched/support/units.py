"""Times, energies, sizes, shapes and names as people read them."""

from collections.abc import Iterable


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a time, and how many of it make a second."""
    if seconds >= 1:
        return "s", 1.0
    return ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)


def format_seconds(seconds: float) -> str:
    unit, per_second = time_unit(seconds)
    return f"{seconds * per_second:.2f} {unit}"


def format_rate(per_second: float) -> str:
    """Four digits, with no exponent up to a billion."""
    return f"{float(f'{per_second:.4g}'):,.9g}"


def energy_unit(joules: float) -> tuple[str, float]:
    """The unit that suits an energy, and how many of it make a joule."""
    unit, per_joule = time_unit(joules)
    return unit.replace("s", "J"), per_joule


def format_joules(joules: float) -> str:
    unit, per_joule = energy_unit(joules)
    return f"{joules * per_joule:.2f} {unit}"


def byte_unit(size: float) -> tuple[str, float]:
    """The unit that suits a size, and how many bytes it has."""
    return next(((unit, scale) for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if size >= scale), ("B", 1.0))


def format_bytes(size: float) -> str:
    unit, scale = byte_unit(size)
    return f"{size:.0f} B" if scale == 1 else f"{size / scale:.1f} {unit}"


def format_shape(shape: Iterable[object]) -> str:
    return "x".join(str(extent) for extent in shape) or "scalar"


def printable(text: str) -> str:
    """Control characters spelt out, so that a name can neither break its line nor reach the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
