"""Scores as text for people."""

from typing import Any

from kasr.scoring.scores import Scores
from kasr.scoring.translation import TranslationScores

SPEAKERS_SHOWN = 12


def headline(name: str, scores: dict[str, Any]) -> str:
    low, high = scores["wer_interval"]
    return (
        f"{name}: {_translation(scores)}WER {scores['wer']:.2%} (95% interval {low:.2%} to {high:.2%}), "
        f"CER {scores['cer']:.2%}\n"
        f"  {scores['errors']:,} errors in {scores['words']:,} words of {scores['utterances']:,} utterances: "
        f"{scores['substitutions']:,} substitutions, {scores['deletions']:,} deletions, "
        f"{scores['insertions']:,} insertions"
    ) + _alignment(scores)


def _translation(scores: dict[str, Any]) -> str:
    if "bleu" not in scores:
        return ""
    task = f"{scores['task']}, " if scores["task"] else ""
    if task.endswith("gloss, "):
        return task
    orders = " / ".join(f"{scores[f'bleu_{order}']:.2f}" for order in (1, 2, 3))
    return (
        f"{task}BLEU-4 {scores['bleu']:.2f} (BLEU-1 to 3: {orders}), chrF {scores['chrf']:.2f}, "
        f"OTEM-2 {scores['otem_2']:.4f}, UTEM-4 {scores['utem_4']:.4f}\n"
        f"  BLEU {scores['signature']}\n  chrF {scores['chrf_signature']}\n  "
    )


def _alignment(scores: dict[str, Any]) -> str:
    if "iou" not in scores:
        return ""
    return (
        f"\n  Alignment: mean IoU {scores['iou']:.3f} (equal-length spans: {scores['equal_spans_iou']:.3f}), "
        f"complete coverage {scores['complete_coverage']:.1%}"
    )


def summarize(name: str, scores: dict[str, Any], brief: bool = False) -> str:
    """Takes `Scores.to_json()`. Unless `brief`, speakers and examples follow each set's rates."""
    if "sets" in scores:
        parts = [summarize(each, values, brief) for each, values in scores["sets"].items()]
        return "\n".join([*parts, headline("all sets", scores)])
    lines = [headline(name, scores)]
    if not brief:
        speakers = sorted(scores["speakers"].items(), key=lambda item: -item[1]["wer"])
        for speaker, rates in speakers[:SPEAKERS_SHOWN]:
            lines.append(f"  speaker {speaker}: WER {rates['wer']:.2%} on {rates['words']:,} words")
        if len(speakers) > SPEAKERS_SHOWN:
            lines.append(f"  {len(speakers) - SPEAKERS_SHOWN} speakers did no worse; --json has them all")
        for kind, example in scores["examples"].items():
            lines.append(f"  {kind}, WER {example['wer']:.0%}")
            sides = (TranslationScores if "bleu" in scores else Scores).sides
            lines.append(show_pair(sides, example["reference"], example["hypothesis"], "    "))
    return "\n".join(lines)


def show_pair(sides: tuple[str, str], reference: str, hypothesis: str, indent: str = "") -> str:
    width, pairs = max(map(len, sides)) + 2, zip(sides, (reference, hypothesis), strict=True)
    return "\n".join(f"{indent}{side + ':':{width}}{text}" for side, text in pairs)
