"""Decodes audio and video with FFmpeg, through PyAV. There is no other decoder."""

import contextlib
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import av

from kasr.data.containers import Window
from kasr.errors import DataError
from kasr.io import console

#: A file may be this much shorter than its header states: a frame or two, and the encoder's delay.
SHORTFALL_SECONDS = 0.25
#: FFmpeg guesses the duration of these formats from their bit rate, unless a header states it.
_GUESSED_LENGTH = ("mp3", "aac", "ac3", "eac3", "amr", "wav", "w64", "mpeg", "mpegts", "ogg", "h264", "hevc")


@contextlib.contextmanager
def opened(file: Window, message: str, options: Mapping[str, str] | None = None) -> Iterator[Any]:
    """Opens a PyAV container. If FFmpeg cannot read the file, this raises `DataError` with `message`."""
    # A playlist posing as a recording must not make FFmpeg open anything else.
    options = {"protocol_whitelist": "none", **(options or {})}
    try:
        with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
            yield container
    except (av.FFmpegError, ValueError) as error:
        raise_failure(file)
        if console.verbose():
            console.say(f"FFmpeg: {error}")
        raise DataError(message) from error


def raise_failure(file: Window) -> None:
    if isinstance(failure := file.failure, OSError):
        raise DataError(f"{failure.filename}: {failure.strerror}.")
    if failure:
        raise failure


class Frames:
    """A stream's frames from its container's current position. Damaged packets are skipped and counted."""

    def __init__(self, stream: Any, file: Window, name: object) -> None:
        self.stream, self._file, self._name = stream, file, name
        self.damaged = self._overtrimmed = 0
        self._began = False
        container = stream.container
        #: The start time of playback, and the duration that the header states.
        self.origin: float = (container.start_time or 0) / av.time_base
        self.stated: float | None = container.duration / av.time_base if (container.duration or 0) > 0 else None

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """Each frame with its packet. At the end, raises `DataError` if the file is truncated."""
        last = None
        try:
            for packet in self.stream.container.demux():
                if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = float((time + (packet.duration or 0)) * packet.time_base)
                    last = end if last is None else max(last, end)
                if packet.stream is self.stream:
                    if (self.stream.container.format.name, self.stream.codec_context.name) == ("ogg", "vorbis"):
                        self._undo_overtrimming(packet)
                    try:
                        yield from ((frame, packet) for frame in packet.decode())
                    except av.FFmpegError:
                        self.damaged += 1
        except av.FFmpegError:
            self.damaged += 1
        raise_failure(self._file)
        if last is not None and self.stated and last < self.stated - self._tolerance() and self._states_length():
            raise DataError(
                f"{self._name}: the file ends after {last:.2f} of {self.stated:.2f} s, so it is truncated. "
                "Copy it again."
            )

    def _undo_overtrimming(self, packet: Any) -> None:
        """In a file of one page, FFmpeg counts the first packet, which has no sound, and so trims too much."""
        if packet.pts == 0 and not self._began:
            self._overtrimmed = packet.duration
        self._began = True
        if self._overtrimmed and packet.has_sidedata("skip_samples"):
            skip = packet.get_sidedata("skip_samples")
            start, end, reasons = struct.unpack("<IIH", bytes(skip))
            skip.update(struct.pack("<IIH", start, max(0, end - self._overtrimmed), reasons))
            packet.set_sidedata(skip)

    def _tolerance(self) -> float:
        """How many seconds may be missing. A container need not state how long its last video frame is shown."""
        rates = [each.guessed_rate for each in self.stream.container.streams.video if each.guessed_rate]
        return max([SHORTFALL_SECONDS, *(1.5 / float(rate) for rate in rates)])

    def _states_length(self) -> bool:
        kind = self.stream.container.format.name
        if kind == "mp3":  # A guess never needs more bytes than there are.
            return (self.stated or 0) * (self.stream.bit_rate or 0) / 8 > 1.02 * self._file.size
        # For MP4 and AVI, `parts_of` has already checked the size in bytes.
        return kind not in _GUESSED_LENGTH and not kind.startswith(("mov", "avi"))
