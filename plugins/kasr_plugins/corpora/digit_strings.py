"""The subsets and the spelling that the corpora of digit strings share."""

from kasr_plugins.corpora.fsdd import DIGITS

ROLES = ("train", "dev", "test")
SUBSETS = tuple(f"{role}-{subset}" for role in ROLES for subset in ("all", "fl", "non-fl"))
#: The single digits, and the 16 states of the small FrozenLake.
FROZEN_LAKE = frozenset({*map(str, range(10)), *(f"{state:02}" for state in range(16))})


def role_of(split: str) -> str:
    return split.partition("-")[0]


def belongs(digits: str, split: str) -> bool:
    """Whether a string such as `07` is in the subset that `split` ends with, by default `all`."""
    subset = split.partition("-")[2] or "all"
    return subset == "all" or (digits in FROZEN_LAKE) == (subset == "fl")


def spelled(digits: str) -> str:
    return " ".join(DIGITS[int(digit)] for digit in digits)
