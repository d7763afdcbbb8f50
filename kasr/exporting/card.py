"""What is said about an export, on the screen and in its model card."""

import re
import textwrap
from pathlib import Path

from kasr.bundle import Bundle
from kasr.scoring.scores import show
from kasr.tasks import task_of


def summary(folder: Path) -> str:
    bundle = Bundle.read(folder)
    export = bundle.export or {}
    packed = [f"Packed as {zip_beside(folder)}"] if export.get("zip") else []
    return "\n  ".join([f"Verified {folder / export['file']}", *task_of(bundle.task).findings(bundle), *packed])


def zip_beside(folder: Path) -> Path:
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    return folder.with_name(f"{folder.name}.zip")


def _plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_<>&\[\]|])", r"\\\1", " ".join(text.split()))


def model_card(bundle: Bundle, kind: str, parameters: int, usage: str) -> str:
    export, task = bundle.export or {}, task_of(bundle.task)
    signatures = [
        f"| `{signature}` | {side[:-1]} | `{name}` | {tensor['dtype']} | "
        f"[{', '.join('any' if size is None else str(size) for size in tensor['shape'])}] |"
        for signature, sides in (bundle.signatures or {}).items()
        for side, tensors in sides.items()
        for name, tensor in tensors.items()
    ]
    dev = bundle.training.get("dev", {})
    scores = [show(metric, dev[metric]) for metric in ("wer", "bleu") if dev.get(metric) is not None]
    trained = f" On dev data in training it had {' and '.join(scores)}." * bool(scores)
    card = {key: _plain(value) for key, value in export["card"].items()}
    title, description = card.pop("name", kind.capitalize()), card.pop("description", None)
    return "\n".join(
        [
            f"# {title}: {bundle.plugin['name']}, {'int8' if export['int8'] else 'float32'}",
            "",
            *([description, ""] if description else []),
            *(f"- {key.capitalize()}: {value}" for key, value in card.items()),
            *[""] * bool(card),
            f"`{export['file']}` has {parameters:,} parameters and was made with kasr.{trained} Expect it to",
            "work only on language, words and recording conditions like those that it was trained on.",
            "",
            "## Use",
            "",
            textwrap.indent(usage, "    "),
            "",
            "| Signature | Side | Tensor | Type | Shape |",
            "|---|---|---|---|---|",
            *signatures,
            "",
            *task.instructions(bundle),
            "## Verification",
            "",
            *(f"- {line}." for line in task.findings(bundle)),
            "",
        ]
    )
