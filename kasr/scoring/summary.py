"""Scores as text for people."""

from typing import Any

from kasr.scoring.scores import Scores, aligned
from kasr.scoring.translation import TranslationScores
from kasr.text import scripts

SPEAKERS_SHOWN = 12
WORDS_SHOWN, DIFFERENCES_SHOWN, CONTEXT_WORDS = 100, 10, 4


def headline(name: str, scores: dict[str, Any]) -> str:
    """It leads with the CER in a script without spaces."""
    if "characters" in scores and not (scores.get("task") or "").endswith("gloss"):
        rates = (
            f"CER {scores['cer']:.2%}{_interval(scores['cer_interval'])}\n  {scores['character_errors']:,} errors in "
            f"{scores['characters']:,} characters of {scores['utterances']:,} utterances"
        )
    else:
        rates = (
            f"WER {scores['wer']:.2%}{_interval(scores['wer_interval'])}, CER {scores['cer']:.2%}\n"
            f"  {scores['errors']:,} errors in {scores['words']:,} words of {scores['utterances']:,} utterances: "
            f"{scores['substitutions']:,} substitutions, {scores['deletions']:,} deletions, "
            f"{scores['insertions']:,} insertions"
        )
    return f"{name}: {_translation(scores)}{rates}{_alignment(scores)}{_trained_on(scores)}"


def _interval(ends: list[float] | None) -> str:
    return f" (95% interval {ends[0]:.2%} to {ends[1]:.2%})" if ends and ends[0] < ends[1] else ""


def _trained_on(scores: dict[str, Any]) -> str:
    if not (count := scores.get("trained_on")):
        return ""
    if count == scores["utterances"]:
        return "\n  This is the training data: an overfitting check, which says nothing about new data."
    return f"\n  {count:,} of these utterances are in the training data, which flatters the score."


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
        sides, shown = (TranslationScores if "bleu" in scores else Scores).sides, list[tuple[str, Any]]()
        for kind, example in reversed(scores["examples"].items()):
            if all(example != other for _, other in shown):
                shown.append((kind, example))
        for kind, example in reversed(shown):
            lines.append(f"  {kind}, {'CER' if 'characters' in scores else 'WER'} {example['wer']:.0%}")
            lines += _differences(sides, example["reference"], example["hypothesis"])
    return "\n".join(lines)


def _differences(sides: tuple[str, str], reference: str, hypothesis: str) -> list[str]:
    """Short texts whole; of long ones, the first differences with a few words around each."""
    said, heard = scripts.words(reference), scripts.words(hypothesis)
    if max(len(said), len(heard)) <= WORDS_SHOWN:
        return [show_pair(sides, reference, hypothesis, "    ")]

    def excerpt(words: list[str], start: int, end: int) -> str:
        shown = words[max(0, start - CONTEXT_WORDS) : min(end, start + 3 * CONTEXT_WORDS) + CONTEXT_WORDS]
        return f"... {scripts.without_optional_spaces(' '.join(shown))} ..."

    chunks, lines = [chunk for chunk in aligned(said, heard).alignments[0] if chunk.type != "equal"], []
    for chunk in chunks[:DIFFERENCES_SHOWN]:
        pair = (
            excerpt(said, chunk.ref_start_idx, chunk.ref_end_idx),
            excerpt(heard, chunk.hyp_start_idx, chunk.hyp_end_idx),
        )
        lines += [f"    at word {chunk.ref_start_idx + 1:,}", show_pair(sides, *pair, "      ")]
    if len(chunks) > DIFFERENCES_SHOWN:
        lines.append(f"    and {len(chunks) - DIFFERENCES_SHOWN:,} more differences")
    return lines


def show_pair(sides: tuple[str, str], reference: str, hypothesis: str, indent: str = "") -> str:
    width, pairs = max(map(len, sides)) + 2, zip(sides, (reference, hypothesis), strict=True)
    return "\n".join(f"{indent}{side + ':':{width}}{text}" for side, text in pairs)
