"""What is said about an export of a translator."""

from kasr import console
from kasr.bundle import Bundle
from kasr.data.signs.contracts import TAGS
from kasr.scoring.scores import show
from kasr.text.joint import END, GOES_ON


def findings(bundle: Bundle) -> list[str]:
    export = bundle.export or {}
    check = export["verification"]
    lines = [
        f"Largest log-probability error against Keras: {check['max_log_prob_error']:.1e}, over "
        f"{check['real_sentences']} real sentences and {check['noise_sentences']} of noise"
    ]
    for task, found in check["tasks"].items():
        metric = "wer" if task.endswith("gloss") else "bleu"
        keras, exported = (show(metric, found[f"{side}_{metric}"]) for side in ("keras", "export"))
        lines.append(
            f"{task}: {keras} in Keras, {exported} exported; "
            f"{found['same']} of {found['sentences']} translations are the same"
        )
    if not check["tasks"]:
        lines.append("Checked for numerics only: there were no real sentences, so no score was compared")
    speed = f"{check['sentences_per_second']:.3g} sentences a second on the machine that exported it"
    return [*lines, f"Size: {console.format_size(export['bytes'])}; speed: {speed}"]


def instructions(bundle: Bundle) -> list[str]:
    return [
        f"It has learnt {', '.join(bundle.model['tasks'])}.",
        f"Call an `encode_*` signature with the `tag` {TAGS['gloss']} for glosses or {TAGS['text']} for text.",
        f"Source tokens are lines of `tokens.txt`, merged by `codes.txt`, ending in token {END}. Then call `step`",
        "with that `memory` and `length`, from `position` 0. Give it each hypothesis's latest token, and store the",
        "`entry` that it returns at `cache[:, :, position]`; places from `position` on are ignored.",
        f"Stop at the token {END}, and join a token that ends in `{GOES_ON}` to the next.",
        "",
    ]
