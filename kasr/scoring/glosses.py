"""The clean-up that PHOENIX-2014T's evaluation applies to glosses before counting errors."""

import itertools
import re

_RULES = (
    (r"(?<!\S)__[^_\s]*__(?!\S)", ""),  # __ON__, __EMOTION__ and the like are no signs.
    (r"\b(?:loc|cl)-", ""),
    (r"-PLUSPLUS\b", ""),
    (r"\b([A-Z]+)RAUM\b", r"\1"),
    (r"\s+", " "),
    (r"\b(WIE) (AUSSEHEN)\b", r"\1-\2"),
    # Finger-spelled letters make one word.
    (r"(?<![^\s+])([A-Z]|SCH|NN) (?=[A-Z](?![^\s+]))", r"\1+"),
    (r"(?<![^\s+])([A-Z]) (?=NN(?![^\s+]))", r"\1+"),
)


def clean_phoenix(glosses: str) -> str:
    """In either case. A gloss that is repeated counts once."""
    for pattern, replacement in _RULES:
        glosses = re.sub(pattern, replacement, glosses, flags=re.IGNORECASE)
    return " ".join(gloss for gloss, _ in itertools.groupby(glosses.split()))
