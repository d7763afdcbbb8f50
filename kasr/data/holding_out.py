"""Which training rows become dev data when a recipe names none. The choice does not depend on `train.seed`."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from kasr.data.records import Record, digest_of

#: Whole speakers are held out only if they have between these multiples of the wanted number of clips.
CLOSE = (0.75, 1.3)


def completeness(record: Record) -> int:
    """Only the most complete rows are held out: extra translation text, say, could not be scored like the rest."""
    if "audio" in record.inputs and not (record.identity and record.text.strip()):
        return 0  # Training skips it, and it would only count as errors in dev.
    return 0 if "source" in record.inputs else 2 * len(record.inputs) + len(record.targets)


def choose(clips: Sequence[Record], share: float) -> tuple[list[Record], str]:
    """Some of the distinct `clips`, and a phrase on how. It goes by their identities, so other rows hardly matter."""
    wanted = _wanted(clips, share)
    counts, speakers, total = Counter(clip.speaker for clip in clips), set(), 0
    for speaker in sorted(filter(None, counts), key=_rank):
        if total < 0.9 * wanted and total + counts[speaker] <= min(len(clips) - 1, CLOSE[1] * wanted):
            speakers.add(speaker)
            total += counts[speaker]
    if total >= CLOSE[0] * wanted:
        how = f"all those of {len(speakers)} speaker{'s' * (len(speakers) > 1)}"
        return [clip for clip in clips if clip.speaker in speakers], how
    seen, ranks = defaultdict[str | None, int](int), {}
    for clip in sorted(clips, key=lambda clip: clip.identity or 0):
        ranks[clip.identity] = ((seen[clip.speaker] + 0.5) / counts[clip.speaker], digest_of(clip.speaker))
        seen[clip.speaker] += 1
    chosen = set(sorted(ranks, key=ranks.__getitem__)[:wanted])
    how = "some of each speaker" if any(counts) else "chosen at random"
    return [clip for clip in clips if clip.identity in chosen], f"{how}, so its speakers are not new to the model"


def choose_as_format_1(records: Sequence[Record], share: float) -> list[Record]:
    """The split that a run of format 1 had, and did not store. It goes by the rows' places."""
    wanted = _wanted(records, share)
    counts, speakers, total = Counter(record.speaker for record in records), set(), 0
    for speaker in sorted(filter(None, counts), key=_rank):
        if total < wanted and total + counts[speaker] <= min(len(records) - 1, max(wanted, len(records) // 3)):
            speakers.add(speaker)
            total += counts[speaker]
    if speakers and 2 * total >= wanted:
        return [record for record in records if record.speaker in speakers]
    return [records[index] for index in sorted(sorted(range(len(records)), key=_rank)[:wanted])]


def _wanted(records: Sequence[Record], share: float) -> int:
    return min(len(records) - 1, max(1, round(len(records) * share)))


def _rank(name: object) -> bytes:
    return hashlib.sha256(str(name).encode(errors="replace")).digest()
