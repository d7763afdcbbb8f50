"""The summary of an export that commands print, and its model card."""

import difflib
import itertools
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kasr.runs import Bundle
from kasr.scoring.scores import show
from kasr.scoring.summary import caveats, show_cer, show_commands
from kasr.tasks import task_of

CARD = "README.md"


def summary(folder: Path) -> str:
    bundle = Bundle.read(folder)
    export = bundle.export or {}
    packed = [f"Packed as {zip_beside(folder)}"] if export.get("zip") else []
    heading = f"{_unchecked(bundle) or 'Verified'} {folder / export['file']}"
    test = [f"Test score of the export: {_test_score(export['test'])}"] if export.get("test") else []
    return "\n  ".join([heading, *task_of(bundle.objective).describe(bundle).findings, *test, *packed])


def _unchecked(bundle: Bundle) -> str | None:
    """The heading for an int8 export that was verified on noise alone, which shows little of quantisation error."""
    export = bundle.export or {}
    if export["int8"] and export.get("verification", {}).get("level") == "numerics only":
        return f"Not checked on {'speech' if bundle.sample_rate else 'real sentences'}:"
    return None


def with_edits(before: str, edited: str, after: str) -> str:
    """A three-way merge: applies the changes from `before` to `after` to the lines of `edited` that are unedited."""
    old, own, new = (text.splitlines(keepends=True) for text in (before, edited, after))
    blocks = difflib.SequenceMatcher(None, old, own, autojunk=False).get_matching_blocks()
    places = {block.a + line: block.b + line for block in blocks for line in range(block.size)}
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        for line, replacement in itertools.zip_longest(range(start, end), new[first:last]):
            if line in places:
                own[places[line]] = replacement or ""
            elif replacement:  # A new line; or a new figure, which stands beside the user's version of the old.
                above = max(
                    (place for each, place in places.items() if each < (end if line is None else line)), default=0
                )
                own[above : above + 1] = ["".join(own[above : above + 1]) + replacement]
    return "".join(own)


def zip_beside(folder: Path) -> Path:
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    return folder.with_name(f"{folder.name}.zip")


def _plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_<>&\[\]|])", r"\\\1", " ".join(text.split()))


def _test_score(test: Mapping[str, Any]) -> str:
    if "top_1" in test:
        return f"top-1 {test['top_1']:.1%}, top-5 {test['top_5']:.1%}"
    scores = [show(metric, test[metric]) for metric in ("bleu", "chrf", "wer") if test.get(metric) is not None]
    return ", ".join(filter(None, [show_commands(test), *scores, show_cer(test) if scores else ""]))


def _test_lines(test: Mapping[str, Any] | None, has_lm: bool) -> list[str]:
    if not test:
        return []
    seen = f" {test['trained_on']:,} of them are in its training data." if test["trained_on"] else ""
    return [
        f"Test score{', with its language model' if has_lm else ''}: {_test_score(test)}.",
        f"kasr measured that with this export as it was written, on {test['utterances']:,} utterances.{seen}",
        *filter(None, [caveats(test)]),
        "",
    ]


def _origin_lines(origin: Mapping[str, Any] | None) -> list[str]:
    if not origin:
        return []
    terms = "which states no licence: find out its terms before you share this model"
    if origin.get("license"):
        terms = f"under the licence {_plain(str(origin['license']))}"
    return [f"Its starting weights are the pretrained {_plain(str(origin.get('source')))}, {terms}.", ""]


def model_card(bundle: Bundle, kind: str, parameters: int, usage: str) -> str:
    export, described = bundle.export or {}, task_of(bundle.objective).describe(bundle)
    signatures = [
        f"| `{signature}` | {side} | `{name}` | {tensor['dtype']} | "
        f"[{', '.join('any' if size is None else str(size) for size in tensor['shape'])}] |"
        for signature, sides in (bundle.signatures or {}).items()
        for side in ("input", "output")
        for name, tensor in sides[f"{side}s"].items()
    ]
    dev = bundle.training.get("dev", {})
    scores = [show(metric, dev[metric]) for metric in ("wer", "bleu") if dev.get(metric) is not None]
    data = "its own training data" if bundle.training.get("dev_trained_on") else "dev data in training"
    trained = f" On {data} it had {' and '.join(scores)}." if scores else ""
    card = {key: _plain(value) for key, value in export["card"].items()}
    title, description = card.pop("name", kind.capitalize()), card.pop("description", None)
    return "\n".join(
        [
            f"# {title}: {bundle.plugin['name']}, {'int8' if export['int8'] else 'float32'}",
            "",
            *([description, ""] if description else []),
            *(f"- {key.capitalize()}: {value}" for key, value in card.items()),
            *([""] if card else []),
            f"`{export['file']}` has {parameters:,} parameters and was made with kasr.{trained} Expect it to",
            "work only on language, words and recording conditions like those that it was trained on.",
            "",
            *_test_lines(export.get("test"), bool(bundle.decode.get("lm"))),
            *_origin_lines(bundle.origin),
            "## Use",
            "",
            textwrap.indent(usage, "    "),
            "",
            "| Signature | Side | Tensor | Type | Shape |",
            "|---|---|---|---|---|",
            *signatures,
            "",
            *described.instructions,
            "## Verification",
            "",
            *([f"**{heading}** export it with `--data` to check it.", ""] if (heading := _unchecked(bundle)) else []),
            *(f"- {line}." for line in described.findings),
            "",
        ]
    )
