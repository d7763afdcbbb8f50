"""What is said about an export of a speech model."""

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


def instructions(bundle: Bundle) -> list[str]:
    normalize = bundle.text["normalize"]
    streaming = [
        "",
        "To stream, start every `state_*` at zero, and pass each call's on to the next. Give up to",
        f"{bundle.chunk_size} samples a call, with their count in `length`; the first `length` frames that come out",
        "are new. Set `final` on the last call, which gives the remaining frames and clears the state.",
    ]
    return [
        f"Samples are mono, {bundle.sample_rate} Hz, between -1 and 1. An output frame lasts "
        f"{1000 * bundle.frame_seconds:g} ms. To get text,",
        f"take each frame's best class, merge repeats, drop the blank (class {bundle.blank_id}), join those lines",
        f"of `tokens.txt`, and read `{WORD_START}` as a space. Case: {normalize['case']}. "
        f"Punctuation: {normalize['punctuation']}.",
        *["A token such as `<0xC3>` is one byte of UTF-8."] * (bundle.text["name"] == "bytes"),
        *streaming * bool(bundle.chunk_size),
        "",
        *_search(bundle),
    ]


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
