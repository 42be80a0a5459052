"""The one rule by which sizes are rounded up, so that nearby sizes share compiled code."""


def round_up_size(size: int, *, unit: int = 1, sizes_per_doubling: int = 4) -> int:
    """Round up to one of a few evenly spaced sizes between two powers of two.

    Args:
        size: The size to round.
        unit: The smallest result, and the smallest spacing. A power of two.
        sizes_per_doubling: A power of two. Its inverse bounds the fraction of padding.

    >>> [round_up_size(size, unit=16) for size in (1, 33, 100, 200)]
    [16, 48, 112, 224]
    """
    lower_power = (1 << (size - 1).bit_length()) // 2
    spacing = max(unit, lower_power // sizes_per_doubling)
    return -(-size // spacing) * spacing
