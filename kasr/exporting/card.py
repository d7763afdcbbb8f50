"""What is said about an export, on the screen and in its model card."""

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
    speed = f"{check['real_time_speed']:.0f} x real time on the machine that exported it"
    return [*lines, f"Size: {console.format_size(export['bytes'])}; speed: {speed}"]


def summary(folder: Path) -> str:
    bundle = Bundle.read(folder)
    return "\n  ".join([f"Verified {folder / (bundle.export or {})['file']}", *findings(bundle)])


def model_card(bundle: Bundle, parameters: int) -> str:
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
    return "\n".join(
        [
            f"# Speech recogniser: {bundle.plugin['name']}, {'int8' if export['int8'] else 'float32'}",
            "",
            f"`{export['file']}` has {parameters:,} parameters and was made with kasr.{trained} Expect it to",
            "work only on speech, words and recording conditions like those that it was trained on.",
            "",
            "## Use",
            "",
            "    pip install numpy ai-edge-litert",
            "    python transcribe.py clip.wav",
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
            "",
            "## Verification",
            "",
            *(f"- {line}." for line in findings(bundle)),
            "",
        ]
    )
