"""Scores as text for people."""

from typing import Any

SPEAKERS_SHOWN = 12


def headline(name: str, scores: dict[str, Any]) -> str:
    low, high = scores["wer_interval"]
    return (
        f"{name}: WER {scores['wer']:.2%} (95% interval {low:.2%} to {high:.2%}), CER {scores['cer']:.2%}\n"
        f"  {scores['errors']:,} errors in {scores['words']:,} words of {scores['utterances']:,} utterances: "
        f"{scores['substitutions']:,} substitutions, {scores['deletions']:,} deletions, "
        f"{scores['insertions']:,} insertions"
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
            lines += [f"    said:  {example['reference']}", f"    heard: {example['hypothesis']}"]
    return "\n".join(lines)
