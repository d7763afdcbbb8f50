"""Transcripts as strings of digits."""

import re

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGITS = {**{name: str(value) for value, word in enumerate(WORDS) for name in (word, str(value))}, "oh": "0", "z": "0"}
_DIGIT = "|".join(_DIGITS)


def digits_in(text: str) -> str:
    """`07` for "zero seven", "Oh, seven", "z7" or "0 7". Empty if the text has anything but digits."""
    letters = re.sub(r"[\W_]", "", text.lower())
    names = re.findall(_DIGIT, letters)
    return "".join(_DIGITS[name] for name in names) if "".join(names) == letters else ""
