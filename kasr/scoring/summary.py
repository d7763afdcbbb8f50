"""Formats scores as readable text."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kasr.scoring.isolated import IsolatedScores
from kasr.scoring.scores import Scores, aligned
from kasr.scoring.translation import TranslationScores
from kasr.text import scripts

SPEAKERS_SHOWN, CONFUSIONS_SHOWN = 12, 8
WORDS_SHOWN, DIFFERENCES_SHOWN, CONTEXT_WORDS = 100, 10, 4


def _headline(name: str, scores: dict[str, Any]) -> str:
    """Returns a set's overall scores. For a script without spaces, they start with the CER."""
    task = scores.get("task") or ""
    text = f"{name}: {task}, " if task else f"{name}: "
    if "bleu" in scores and not task.endswith("gloss"):
        orders = " / ".join(f"{scores[f'bleu_{order}']:.2f}" for order in (1, 2, 3))
        text += (
            f"BLEU-4 {scores['bleu']:.2f} (BLEU-1 to 3: {orders}), chrF {scores['chrf']:.2f}, "
            f"OTEM-2 {scores['otem_2']:.4f}, UTEM-4 {scores['utem_4']:.4f}\n"
            f"  BLEU {scores['signature']}\n  chrF {scores['chrf_signature']}\n  "
        )
    if commands := show_commands(scores):
        text += commands + ("" if scores["wer"] is None else "\n  ")
    if "top_1" in scores:
        interval = scores["wer_interval"] and [1 - each for each in reversed(scores["wer_interval"])]
        text += f"top-1 {scores['top_1']:.2%}{_interval(interval)}, top-5 {scores['top_5']:.2%}"
        text += f", on {scores['utterances']:,} clips"
        if count := scores["unknown_signs"]:
            text += f"\n  {count:,} of them show signs that the model was not trained on, and count as wrong."
    elif scores["wer"] is None:
        text += "" if commands else "no row has a text"
    elif "characters" in scores and not task.endswith("gloss"):
        text += (
            f"{show_cer(scores)}{_interval(scores['cer_interval'])}\n  {scores['character_errors']:,} errors in "
            f"{scores['characters']:,} characters of {scores['utterances']:,} utterances"
        )
    else:
        text += (
            f"WER {scores['wer']:.2%}{_interval(scores['wer_interval'])}, {show_cer(scores)}\n"
            f"  {scores['errors']:,} errors in {scores['words']:,} words of {scores['utterances']:,} utterances: "
            f"{scores['substitutions']:,} substitutions, {scores['deletions']:,} deletions, "
            f"{scores['insertions']:,} insertions"
        )
    if "iou" in scores:
        text += (
            f"\n  Alignment: mean IoU {scores['iou']:.3f} (equal-length spans: {scores['equal_spans_iou']:.3f}), "
            f"complete coverage {scores['complete_coverage']:.1%}"
        )
    if scores.get("trained_on") == scores["utterances"] > 0:
        text += "\n  This is the training data: an overfitting check, which says nothing about new data."
    elif count := scores.get("trained_on"):
        text += f"\n  {count:,} of these utterances are in the training data, which makes the score optimistic."
    return text + (f"\n  {note}" if (note := caveats(scores)) else "")


def caveats(scores: Mapping[str, Any]) -> str:
    """What a reader must know of synthetic voices, or of references that a model wrote."""
    notes = {
        "synthetic": "synthetic voices. Only recordings of people show how well the model does for them.",
        "model_labelled": "model-labelled, and measure only agreement with that model.",
    }
    return " ".join(
        f"{'These are' if count == scores['utterances'] else f'{count:,} of these are'} {note}"
        for key, note in notes.items()
        if (count := scores.get(key))
    )


def show_commands(scores: Mapping[str, Any]) -> str:
    """The rates of understanding, if a grammar was scored."""
    parts = []
    if "command_accuracy" in scores:
        parts.append(f"{scores['command_accuracy']:.1%} of {scores['commands']:,} commands understood")
    if "false_accepts" in scores:
        parts.append(f"{scores['false_accepts']:.1%} of {scores['non_commands']:,} other clips taken for commands")
    return ", and ".join(parts)


def _misunderstood(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for row in rows[:CONFUSIONS_SHOWN]:
        said, heard = (
            json.dumps([each["intent"], each["slots"]], ensure_ascii=False) for each in (row["expected"], row)
        )
        yield f"  {os.path.basename(row['wav_filename'])}: {row['res']}\n{show_pair(Scores.sides, said, heard, '    ')}"


def show_cer(scores: Mapping[str, Any]) -> str:
    """The CER, and that without diacritics where it differs."""
    cer, bare = scores["cer"], scores.get("cer_without_diacritics", scores["cer"])
    return f"CER {cer:.2%}" + (f" ({bare:.2%} without diacritics)" if bare != cer else "")


def show_unit(unit: str) -> str:
    """A letter or a word of a confusion, with a name for those that cannot be seen."""
    return {"": "(nothing)", " ": "(space)"}.get(unit, unit)


def _confusion_lines(confusions: Mapping[str, Any]) -> Iterator[str]:
    for units, rows in confusions.items():
        shown = [
            f"{show_unit(row['said'])} > {show_unit(row['heard'])} {row['count']:,}"
            for row in rows[:CONFUSIONS_SHOWN]
            if row["count"] > 1
        ]
        if shown:
            sides = (IsolatedScores if units == "signs" else Scores).sides
            yield f"  confused {units} ({' > '.join(sides)}): {', '.join(shown)}"


def _interval(ends: list[float] | None) -> str:
    return f" (95% interval {ends[0]:.2%} to {ends[1]:.2%})" if ends and ends[0] < ends[1] else ""


def summarize(name: str, scores: dict[str, Any], brief: bool = False) -> str:
    """Formats `Scores.to_json()`. Unless `brief`, speakers and examples follow each set's error rates."""
    if "sets" in scores:
        parts = [summarize(each, values, brief) for each, values in scores["sets"].items()]
        return "\n".join([*parts, _headline("all sets", scores)])
    lines = [_headline(name, scores)]
    if not brief:
        lines += _misunderstood(scores.get("misunderstood", ()))
        speakers = [item for item in scores["speakers"].items() if item[1]["wer"] is not None]
        speakers.sort(key=lambda item: -item[1]["wer"])
        for speaker, rates in speakers[:SPEAKERS_SHOWN]:
            lines.append(f"  speaker {speaker}: WER {rates['wer']:.2%} on {rates['words']:,} words, {show_cer(rates)}")
        if len(speakers) > SPEAKERS_SHOWN:
            lines.append(f"  {len(speakers) - SPEAKERS_SHOWN} speakers did no worse; --json has them all")
        lines += _confusion_lines(scores.get("confusions", {}))
        sides, shown = (TranslationScores if "bleu" in scores else Scores).sides, list[tuple[str, Any]]()
        for kind, example in () if "top_1" in scores else reversed(scores["examples"].items()):
            if all(example != other for _, other in shown):
                shown.append((kind, example))
        for kind, example in reversed(shown):
            lines.append(f"  {kind}, {'CER' if 'characters' in scores else 'WER'} {example['wer']:.0%}")
            lines += _differences(sides, example["reference"], example["hypothesis"])
    return "\n".join(lines)


def _differences(sides: tuple[str, str], reference: str, hypothesis: str) -> list[str]:
    """Shows short texts in full, and for long ones the first differences with a few words of context."""
    ref_words, hyp_words = scripts.words(reference), scripts.words(hypothesis)
    if max(len(ref_words), len(hyp_words)) <= WORDS_SHOWN:
        return [show_pair(sides, reference, hypothesis, "    ")]

    def excerpt(words: list[str], start: int, end: int) -> str:
        shown = words[max(0, start - CONTEXT_WORDS) : min(end, start + 3 * CONTEXT_WORDS) + CONTEXT_WORDS]
        return f"... {scripts.without_optional_spaces(' '.join(shown))} ..."

    chunks, lines = [chunk for chunk in aligned(ref_words, hyp_words).alignments[0] if chunk.type != "equal"], []
    for chunk in chunks[:DIFFERENCES_SHOWN]:
        pair = (
            excerpt(ref_words, chunk.ref_start_idx, chunk.ref_end_idx),
            excerpt(hyp_words, chunk.hyp_start_idx, chunk.hyp_end_idx),
        )
        lines += [f"    at word {chunk.ref_start_idx + 1:,}", show_pair(sides, *pair, "      ")]
    if len(chunks) > DIFFERENCES_SHOWN:
        lines.append(f"    and {len(chunks) - DIFFERENCES_SHOWN:,} more differences")
    return lines


def show_pair(sides: tuple[str, str], reference: str, hypothesis: str, indent: str = "") -> str:
    width, pairs = max(map(len, sides)) + 2, zip(sides, (reference, hypothesis), strict=True)
    return "\n".join(f"{indent}{side + ':':{width}}{text}" for side, text in pairs)
