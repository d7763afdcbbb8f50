"""What is said about an export, on the screen and in its model card."""

import re
import textwrap
from pathlib import Path

from kasr import console
from kasr.bundle import Bundle
from kasr.text import WORD_START


def findings(bundle: Bundle) -> list[str]:
    export = bundle.export or {}
    check = export["verification"]
    lines = [
        f"Largest log-probability error against Keras: {check['max_log_prob_error']:.1e}, over "
        f"{check['real_clips']} real clips and {check['noise_clips']} of noise"
    ]
    if check["level"] == "transcripts":
        change = 100 * (check["export_wer"] - check["keras_wer"])
        lines.append(
            f"WER: {check['keras_wer']:.2%} in Keras, {check['export_wer']:.2%} exported ({change:+.2f} points); "
            f"{check['same_transcripts']} of {check['real_clips']} transcripts are the same"
        )
    else:
        why = "every transcript was empty" if check["real_clips"] else "there were no real clips"
        lines.append(f"Checked for numerics only: {why}, so no WER was compared")
    if streamed := export.get("stream_verification"):
        wer = "" if streamed["export_wer"] is None else f", and a WER of {streamed['export_wer']:.2%}"
        lines.append(f"Streamed: a largest error of {streamed['max_log_prob_error']:.1e}{wer}")
    speed = f"{check['real_time_speed']:.0f} x real time on the machine that exported it"
    return [*lines, f"Size: {console.format_size(export['bytes'])}; speed: {speed}"]


def summary(folder: Path) -> str:
    bundle = Bundle.read(folder)
    export = bundle.export or {}
    packed = [f"Packed as {zip_beside(folder)}"] if export.get("zip") else []
    return "\n  ".join([f"Verified {folder / export['file']}", *findings(bundle), *packed])


def _search(bundle: Bundle) -> list[str]:
    parts = [f"`{bundle.decode[key]}`" for key in ("lm", "lexicon") if bundle.decode.get(key)]
    parts += ["hotwords"] * bool(bundle.decode.get("hotwords"))
    if not parts:
        return []
    return [
        f"`kasr transcribe` searches with {' and '.join(parts)}, as `decode` in `kasr.json` says. `transcribe.py` and",
        "the figures below are greedy.",
        "",
    ]


def zip_beside(folder: Path) -> Path:
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    return folder.with_name(f"{folder.name}.zip")


def _plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_<>\[\]|])", r"\\\1", " ".join(text.split()))


def model_card(bundle: Bundle, parameters: int, usage: str) -> str:
    export, normalize = bundle.export or {}, bundle.text["normalize"]
    signatures = [
        f"| `{signature}` | {side[:-1]} | `{name}` | {tensor['dtype']} | "
        f"[{', '.join('any' if size is None else str(size) for size in tensor['shape'])}] |"
        for signature, sides in (bundle.signatures or {}).items()
        for side, tensors in sides.items()
        for name, tensor in tensors.items()
    ]
    dev_wer = bundle.training.get("dev", {}).get("wer")
    trained = "" if dev_wer is None else f" Its dev WER in training was {dev_wer:.2%}."
    card = {key: _plain(value) for key, value in export["card"].items()}
    title, description = card.pop("name", "Speech recogniser"), card.pop("description", None)
    streaming = [
        "",
        "To stream, start every `state_*` at zero, and pass each call's on to the next. Give up to",
        f"{bundle.chunk_size} samples a call, with their count in `length`; the first `length` frames that come out",
        "are new. Set `final` on the last call, which gives the remaining frames and clears the state.",
    ]
    return "\n".join(
        [
            f"# {title}: {bundle.plugin['name']}, {'int8' if export['int8'] else 'float32'}",
            "",
            *([description, ""] if description else []),
            *(f"- {key.capitalize()}: {value}" for key, value in card.items()),
            *[""] * bool(card),
            f"`{export['file']}` has {parameters:,} parameters and was made with kasr.{trained} Expect it to",
            "work only on speech, words and recording conditions like those that it was trained on.",
            "",
            "## Use",
            "",
            textwrap.indent(usage, "    "),
            "",
            "| Signature | Side | Tensor | Type | Shape |",
            "|---|---|---|---|---|",
            *signatures,
            "",
            f"Samples are mono, {bundle.sample_rate} Hz, between -1 and 1. An output frame lasts "
            f"{1000 * bundle.frame_seconds:g} ms. To get text,",
            f"take each frame's best class, merge repeats, drop the blank (class {bundle.blank_id}), join those lines",
            f"of `tokens.txt`, and read `{WORD_START}` as a space. Case: {normalize['case']}. "
            f"Punctuation: {normalize['punctuation']}.",
            *["A token such as `<0xC3>` is one byte of UTF-8."] * (bundle.text["name"] == "bytes"),
            *streaming * bool(bundle.chunk_size),
            "",
            *_search(bundle),
            "## Verification",
            "",
            *(f"- {line}." for line in findings(bundle)),
            "",
        ]
    )
