"""Decodes audio as a media player would: each frame at its presentation time, and silence in the gaps."""

import bisect
import functools
import hashlib
import itertools
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import av
import numpy as np
import soxr

from kasr.data.containers import Part, Window, open_bytes, parts_of
from kasr.data.ffmpeg import Frames, opened
from kasr.data.records import Audio
from kasr.data.samples import MAX_RATE, MIN_RATE, as_float, mono
from kasr.errors import DataError
from kasr.io.remote import version_of

#: Timestamps are rounded, and Vorbis's are off by up to half a block. A smaller jump than this is not a gap.
JITTER_SECONDS = 0.04
MAX_GAP_SECONDS = 3600
#: A lossy decoder needs this much before a segment to reach the state that it would have had.
PREROLL_SECONDS = 0.5
#: Manifests round their durations.
SEGMENT_TOLERANCE_SECONDS = 0.05
_MARK_SECONDS, _ANCHOR_FRAMES = 2, 31
_LOSSLESS = ("pcm_", "flac", "alac", "wavpack", "shorten")
#: Broadcast streams restart their clocks, so their timestamps do not give a position in the file.
_BROADCAST = ("mpeg", "mpegts")


@dataclass
class _Index:
    """What was learnt about a file while reading earlier segments of it.

    Where timestamps are too coarse to seek to a sample, `marks` has some frames' position, their timestamp, and the
    time of sample 0.
    """

    parts: list[Part] | None = None
    marks: list[tuple[int, int, float]] = field(default_factory=list)


@functools.lru_cache(20_000)
def _index_of(source: object, version: str) -> _Index:
    return _Index()


class Playback:
    """Iterates over a clip in chunks [N, channels], at the sample rate and channel count that its file begins with."""

    def __init__(self, audio: Audio) -> None:
        self.audio, self.rate = audio, 0
        #: The file's duration according to its header.
        self.seconds: float | None = None
        #: A message for each part of the file that was damaged or missing.
        self.warnings: list[str] = []
        #: For a lossy codec, a digest of the clip's packets. Its samples depend on the decoder's rounding.
        self.packets: Any = None
        self._position, self._start, self._stop, self._channels = 0, 0, sys.maxsize, 0

    def __iter__(self) -> Iterator[np.ndarray]:
        audio = self.audio
        with open_bytes(audio.path, audio.member, audio, "audio") as file:
            segment = audio.offset or audio.duration
            index = _index_of((audio.path.absolute(), audio.member), version_of(audio.path)) if segment else _Index()
            parts = index.parts = index.parts or parts_of(file, audio)
            for part in parts:
                for samples in self._part(file.part(part.start, part.size), part, index if len(parts) == 1 else None):
                    first, self._position = self._position, self._position + len(samples)
                    if len(inside := samples[max(0, self._start - first) : self._stop - first]):
                        yield inside
                    if self._position >= self._stop > self._start:
                        return
        if not self._position:
            raise DataError(f"{audio}: the file holds no samples. Replace or remove it.")
        stop = self._position if audio.duration is None else self._stop
        if self._start >= min(stop, self._position) or stop > self._position + SEGMENT_TOLERANCE_SECONDS * self.rate:
            raise DataError(
                f"{audio}: {self._start / self.rate:g} s to {stop / self.rate:g} s is not inside the file's "
                f"{self._position / self.rate:g} s. Correct the offset or duration."
            )

    def _part(self, file: Window, part: Part, index: _Index | None) -> Iterator[np.ndarray]:
        remedy = "Convert it to WAV or FLAC."
        if file.at(0, 7) == b"NIST_1A":
            remedy = "Convert this kind of SPHERE with `sph2pipe -p -f wav IN.sph OUT.wav`."
        unreadable = f"{self.audio}: this is not audio that can be read. {remedy}"
        # FFmpeg would otherwise search a WAV's samples for other formats, which takes longer than reading them;
        # and its usual packets of 64 ms cost more to handle than to decode.
        wav = {"max_probe_packets": "1", "max_size": "32768", "ignore_length": str(int(part.unfinished))}
        options = wav if file.at(0, 4) in (b"RIFF", b"RF64", b"riff") else {}
        for seeking in (True, False):
            file.seek(0)
            with opened(file, unreadable, options) as container:
                if not container.streams.audio:
                    raise DataError(f"{self.audio}: the file has no sound track.")
                if not container.streams.audio[0].codec_context:
                    raise DataError(unreadable)
                frames = Frames(container.streams.audio[0], file, self.audio)
                rest = iter(frames)
                if not (head := list(itertools.islice(rest, 1))):
                    if frames.damaged:
                        raise DataError(unreadable)
                    return
                first, _ = head[0]
                if not self.rate:
                    self._begin(first, frames)
                    self.seconds = frames.stated if index and not part.unfinished else None
                rest = itertools.chain(head, rest)
                # Subtitles are timed from the first video frame, which may come before the audio.
                delay = max(0.0, (first.time or 0) - frames.origin) if _has_video(container) else 0.0
                zero = (first.time or 0) - delay - self._position / self.rate
                if seeking and index and self.audio.offset > 2 * PREROLL_SECONDS:
                    if not (found := self._seek(frames, rest, delay, index)):
                        continue
                    rest, self._position, zero = found
                if part.unfinished:
                    self.warnings.append("its header was never finished, so all that follows it is read as audio")
                yield from self._timed(frames, rest, zero, None if not index or self._is_exact(frames) else index.marks)
                return

    def _begin(self, frame: Any, frames: Frames) -> None:
        audio, rate = self.audio, frame.sample_rate
        if not MIN_RATE <= rate <= MAX_RATE:
            raise DataError(
                f"{audio}: its header claims a sample rate of {rate:,} Hz, and kasr reads {MIN_RATE:,} to "
                f"{MAX_RATE:,}. Write the file again with its real rate."
            )
        self.rate, self._channels, self._start = rate, frame.layout.nb_channels, round(audio.offset * rate)
        if audio.duration is not None:
            self._stop = self._start + round(audio.duration * rate)
        if not frames.stream.codec_context.name.startswith(_LOSSLESS):
            self.packets = hashlib.sha256()

    def _is_exact(self, frames: Frames) -> bool:
        return frames.stream.time_base * self.rate <= 1 and frames.stream.container.format.name not in _BROADCAST

    def _seek(
        self, frames: Frames, rest: Iterator[Any], delay: float, index: _Index
    ) -> tuple[Iterator[Any], int, float] | None:
        """Frames from just before the clip, the first one's position, and the time of sample 0. None on failure."""
        stream, count = frames.stream, _ANCHOR_FRAMES if self.packets else 1

        def jump(seconds: float) -> Iterator[Any]:
            try:
                stream.container.seek(int((seconds - PREROLL_SECONDS) / stream.time_base), stream=stream)
            except av.FFmpegError:
                return iter(())
            return iter(frames)

        if self._is_exact(frames):
            zero = self._first_timestamp(list(itertools.islice(rest, count))) - round(delay * self.rate)
            rest = jump((zero + self._start) / self.rate)
            head = list(itertools.islice(rest, count))
            frames.damaged = 0  # A decoder may refuse the first packets after a jump.
            if (
                not head
                or head[0][0].sample_rate != self.rate
                or (position := self._first_timestamp(head) - zero) > self._start
            ):
                return None
            return itertools.chain(head, rest), position, zero / self.rate
        if not (after := bisect.bisect(index.marks, (self._start,))):
            return None
        position, stamp, zero_time = index.marks[after - 1]
        rest = itertools.dropwhile(lambda pair: (pair[0].pts or 0) < stamp, jump(float(stamp * stream.time_base)))
        if (first := next(rest, None)) is None or first[0].pts != stamp or position > self._start:
            return None
        frames.damaged = 0
        return itertools.chain([first], rest), position, zero_time

    def _first_timestamp(self, head: list[Any]) -> int:
        """The timestamp of the first frame in samples, by a majority vote of the frames in `head`."""
        before = itertools.accumulate((frame.samples for frame, _ in head), initial=0)
        estimates = [
            round((frame.time or 0) * self.rate) - size for (frame, _), size in zip(head, before, strict=False)
        ]
        return statistics.mode(each for each in estimates if abs(each - estimates[0]) < JITTER_SECONDS * self.rate)

    def _timed(
        self, frames: Frames, rest: Iterator[Any], zero: float, marks: list[tuple[int, int, float]] | None
    ) -> Iterator[np.ndarray]:
        """The frames' samples, with silence for each gap. `zero` is the time of the file's sample 0."""
        clock, damaged = self._position / self.rate, 0
        broadcast = frames.stream.container.format.name in _BROADCAST
        for rate, run in itertools.groupby(rest, lambda pair: pair[0].sample_rate):
            resampler = soxr.ResampleStream(rate, self.rate, self._channels) if rate != self.rate else None
            marks = None if resampler else marks
            for frame, packet in run:
                delay = 0.0 if frame.time is None else frame.time - zero - clock
                if after_damage := frames.damaged > damaged:
                    damaged = frames.damaged
                    self.warnings.append(f"at {clock:.2f} s it is damaged or was joined; that moment is silent")
                if delay < -JITTER_SECONDS or (broadcast and delay > 10):
                    zero += delay  # The clock was reset, as happens where two files were concatenated.
                elif delay > MAX_GAP_SECONDS:
                    raise DataError(f"{self.audio}: its timestamps jump {delay:,.0f} s, so it is damaged. Convert it.")
                elif delay > (0 if after_damage or not clock else JITTER_SECONDS):
                    if clock and not after_damage:  # Some demuxers skip damaged data without reporting it.
                        self.warnings.append(f"the sound from {clock:.2f} to {clock + delay:.2f} s is missing")
                    for left in range(round(delay * rate), 0, -rate):
                        silence = np.zeros((min(left, rate), self._channels), np.float32)
                        clock += len(silence) / rate
                        yield resampler.resample_chunk(silence) if resampler else silence
                last_mark = marks[-1][0] if marks else 0
                if marks is not None and frame.pts and self._position >= last_mark + _MARK_SECONDS * rate:
                    marks.append((self._position, frame.pts, zero))
                samples = self._samples(frame)
                if self.packets and self._position + len(samples) > self._start:
                    self.packets.update(packet)
                clock += frame.samples / rate
                yield resampler.resample_chunk(samples) if resampler else samples
            if resampler:
                yield resampler.resample_chunk(np.zeros((0, self._channels), np.float32), last=True)
        if frames.damaged > damaged:
            self.warnings.append(f"the sound after {clock:.2f} s is damaged or cut short, and is lost")

    def _samples(self, frame: Any) -> np.ndarray:
        array = frame.to_ndarray()
        samples = as_float(array.T if frame.format.is_planar else array.reshape(frame.samples, -1))
        if samples.shape[1] != self._channels:
            return mono(samples)[:, None].repeat(self._channels, 1)
        return samples


def _has_video(container: Any) -> bool:
    """Whether the file has a video stream. Cover art does not count."""
    return any(not each.disposition & av.stream.Disposition.attached_pic for each in container.streams.video)
