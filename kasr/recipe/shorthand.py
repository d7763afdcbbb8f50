"""`name[key=value,...]`, the form that Coqui STT gives augmentations, as an item of a recipe's list."""

import re

from kasr.errors import UsageError

_ITEM = re.compile(r"([\w.-]+)\s*(?:\[(.*)\])?", re.DOTALL)
#: A comma ends a value only before the next key, so that a path may hold one.
_BEFORE_KEY = re.compile(r",(?=\s*\w+\s*=)")


def split(text: str) -> list[str]:
    """The items of a list that is written as one string, with spaces or commas between them."""
    return re.findall(r"[^\s,\[]*\s*\[.*?(?:\](?=[\s,]|$)|$)|[^\s,]+", text, re.DOTALL)


def parse(text: str, place: str) -> dict[str, str]:
    """The item's section. Its values stay text, which the plugin's options convert."""
    example = "Write one name[key=value,...], as in reverb[p=0.5,delay=20~5]."
    match = _ITEM.fullmatch(text.strip())
    if not match or len(split(text)) > 1:
        raise UsageError(f"{place}: '{text}' is not an item. {example}")
    section = {"name": match[1]}
    for pair in filter(None, _BEFORE_KEY.split((match[2] or "").strip().removesuffix(","))):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise UsageError(f"{place}: '{pair.strip()}' is not key=value. {example}")
        if key in section:
            raise UsageError(f"{place}.{key}: given twice. Remove one.")
        section[key] = value[1:-1] if value[0] == value[-1] in "'\"" else value
    return section
