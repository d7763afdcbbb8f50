"""The part of `report.html` about the dev errors: rates by speaker, confusions, and clips to listen to."""

import base64
import html
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from kasr.data import Audio, Record, digest_of
from kasr.data.audio import mp3_bytes, read_audio
from kasr.errors import KasrError
from kasr.scoring import Scores
from kasr.scoring.isolated import IsolatedScores
from kasr.scoring.scores import Utterance
from kasr.scoring.summary import show_cer, show_unit
from kasr.text import scripts

WORST_SHOWN, TYPICAL_SHOWN, SPEAKERS_SHOWN, CONFUSIONS_SHOWN = 10, 5, 30, 12
MAX_CHARACTERS = 1000
#: Longer clips get no player, which keeps the page small.
MAX_SECONDS, SAMPLE_RATE = 60, 16000
_PLAYER = re.compile(r"<!--clip ([0-9a-f]+)-->")
_LEGEND = (
    '<p><del>Missed or misheard</del>; <ins>heard instead, or added</ins>; <span class="mark">the right letter with '
    "other diacritics</span>. This page holds these recordings, so share it only where you may share them.</p>"
)


def error_analysis(scores: Scores, step: int) -> str:
    """HTML with a place for each clip's player. Checkpoints store it, so it holds no audio itself."""
    wrong = [each for each in scores.ranked()[::-1] if each.errors]
    if not wrong:
        return f"<h2>Dev transcripts at step {step:,}</h2><p>Every transcript is right.</p>"
    if isinstance(scores, IsolatedScores):
        rows = [_text(each.name, each.reference, each.hypothesis, str(each.rank or "")) for each in scores.details]
        rows = sorted((row for row in rows if row[3] != "1"), key=lambda row: -int(row[3] or sys.maxsize))
        clips = _table(("Clip", "Signed", "Seen", "Rank"), rows[:CONFUSIONS_SHOWN])
        return (
            f"<h2>Dev errors at step {step:,}</h2><p>Top-1 {scores.top_1:.1%}, top-5 {scores.top_5:.1%}.</p>"
            f'<div class="beside">{_confusions(scores, "signs")}<div><h3>Worst clips</h3>{clips}</div></div>'
        )
    if not scores.is_speech:
        rows = [_text(Path(each.name).name, f"{each.wer:.0%}", each.reference, each.hypothesis) for each in wrong]
        header = "Clip", "WER", *map(str.capitalize, scores.sides)
        return f"<h2>Worst dev transcripts at step {step:,}</h2>{_table(header, rows[: WORST_SHOWN + TYPICAL_SHOWN])}"
    wrong.sort(key=lambda each: -each.cer)
    rest = wrong[WORST_SHOWN:]
    typical = rest[max(0, (len(rest) - TYPICAL_SHOWN) // 2) :][:TYPICAL_SHOWN]
    cer = show_cer({"cer": scores.cer, "cer_without_diacritics": scores.cer_without_diacritics})
    parts = [
        f"<h2>Dev errors at step {step:,}</h2><p>WER {scores.wer:.2%}, {cer}, with greedy decoding.</p>",
        _speakers(scores),
        f'<div class="beside">{_confusions(scores, "characters")}{_confusions(scores, "words")}</div>',
        f"<h2>Worst dev transcripts at step {step:,}</h2>{_LEGEND}{_clips(wrong[:WORST_SHOWN])}",
        f"<h2>Typical errors</h2>{_clips(typical)}" if typical else "",
    ]
    return "\n".join(parts)


class ClipPlayers:
    """Puts the audio of dev records into the page. Each clip is encoded once while it stays there."""

    def __init__(self, records: Iterable[Record]) -> None:
        short = (record.audio for record in records if "audio" in record.inputs and record.seconds <= MAX_SECONDS)
        self._audio, self._players = {_key(audio): audio for audio in short}, dict[str, str]()

    def fill(self, page: str) -> str:
        self._players = {key: self._players.get(key) or self._player(key) for key in _PLAYER.findall(page)}
        return _PLAYER.sub(lambda match: self._players[match[1]], page)

    def _player(self, key: str) -> str:
        try:
            content = mp3_bytes(read_audio(self._audio[key], SAMPLE_RATE), SAMPLE_RATE) if key in self._audio else b""
        except KasrError:  # The next evaluation reports a file that has gone.
            return ""
        source = f"data:audio/mpeg;base64,{base64.b64encode(content).decode()}"
        return f'<audio controls preload="metadata" src="{source}"></audio>' if content else ""


def _key(audio: Audio) -> str:
    return f"{digest_of(str(audio), (audio.offset, audio.duration, audio.channel)):x}"


def _text(*cells: str) -> list[str]:
    return [html.escape(cell) for cell in cells]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are HTML."""

    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>\n"

    return "<table>" + row("th", header) + "".join(row("td", cells) for cells in rows) + "</table>"


def _speakers(scores: Scores) -> str:
    speakers = sorted(scores.speakers.items(), key=lambda item: -item[1].cer)
    header = ["Speaker", "Clips", "WER", "CER", "CER without diacritics"]
    if scores.cer_without_diacritics == scores.cer:
        header.pop()
    rows = [
        _text(name, f"{own.utterances:,}", *(f"{rate:.2%}" for rate in (own.wer, own.cer, own.cer_without_diacritics)))
        for name, own in speakers[:SPEAKERS_SHOWN]
    ]
    more = f"<p>{len(speakers) - len(rows):,} more speakers did no worse.</p>" if len(speakers) > len(rows) else ""
    return f"<h3>By speaker</h3>{_table(header, [row[: len(header)] for row in rows])}{more}" if rows else ""


def _confusions(scores: Scores, units: str) -> str:
    rows = [
        _text(
            show_unit(row["said"]),
            show_unit(row["heard"]),
            f"{row['count']:,}" + (f" of {row['occurrences']:,}" if row["occurrences"] else ""),
        )
        for row in scores.confusions[units][:CONFUSIONS_SHOWN]
    ]
    header = *map(str.capitalize, scores.sides), "Times"
    return f"<div><h3>Confused {units}</h3>{_table(header, rows)}</div>" if rows else ""


def _clips(utterances: Sequence[Utterance]) -> str:
    rows = []
    for each in utterances:
        place = f" at {each.audio.offset:g} s" if each.audio.offset else ""
        label = ", ".join(filter(None, (each.audio.name + place, each.speaker)))
        pairs = each.character_pairs()
        said, heard = (_marked(pairs[:MAX_CHARACTERS], side) for side in (0, 1))
        more = " ..." if len(pairs) > MAX_CHARACTERS else ""
        clip = f"<!--clip {_key(each.audio)}--><small>{html.escape(label)}</small>"
        rows.append([clip, f"{each.cer:.0%}", said + more, heard + more])
    return _table(("Clip", "CER", "Said", "Heard"), rows)


def _marked(pairs: Sequence[tuple[str, str]], side: int) -> str:
    """One side of aligned letters, with each run of errors marked."""

    def kind(pair: tuple[str, str]) -> str:
        if pair[0] == pair[1]:
            return "{}"
        if all(pair) and scripts.without_diacritics(pair[0]) == scripts.without_diacritics(pair[1]):
            return '<span class="mark">{}</span>'
        return "<ins>{}</ins>" if side else "<del>{}</del>"

    runs = itertools.groupby((pair for pair in pairs if pair[side]), kind)
    return "".join(template.format(html.escape("".join(pair[side] for pair in run))) for template, run in runs)
