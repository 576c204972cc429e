"""The least time that a case could take."""

FLOPS_PER_MICROSECOND = 800e6  # An H100's tensor cores on bf16.


def floor_microseconds(bytes_moved: int, flops: int, bytes_per_microsecond: float) -> float:
    return max(bytes_moved / bytes_per_microsecond, flops / FLOPS_PER_MICROSECOND)
