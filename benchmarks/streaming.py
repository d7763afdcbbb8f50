"""Streams an hour of a model's own test clips, and prints how time and memory change over that hour.

    python benchmarks/streaming.py MODEL [MINUTES]

MODEL is a run or an export in one. It first compares streamed and one-shot log-probabilities, and
measures the latency from a frame's audio to its result. Run it with nothing else busy, on Linux.
"""

import itertools
import resource
import sys
import time
from pathlib import Path

import numpy as np

import kasr
from kasr.inference.speech.frames import StreamingSession, streamed_frames

TENTHS = 10


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main(name: str, minutes: str = "60") -> None:
    model = kasr.load(name)
    rate, size = model.sample_rate, StreamingSession(model.runner).size
    clips = [model.samples(record.audio) for dataset in model.own_sets("test") for record in dataset.records]
    if model.runner.inputs("transcribe"):
        pairs = zip(streamed_frames(model.runner, clips), model.log_probs(clips), strict=True)
        error = max(np.abs(streamed - whole).max() for streamed, whole in pairs)
        print(f"Largest error of a stream against one shot, over {len(clips)} clips: {error:.1e}")

    audio, session = np.concatenate(clips), StreamingSession(model.runner)
    frames = sum(len(session.send([audio[at : at + size]], [False])[0]) for at in range(0, 9 * size, size))
    behind = 9 * size / rate - frames * model.bundle.frame_seconds
    parts = 1000 * size / rate, 1000 * behind, model.bundle.features["window_ms"]
    print("Latency: a chunk of {:.0f} ms, {:.0f} ms of look-ahead, a window of {:.0f} ms:".format(*parts), end=" ")
    print(f"{sum(parts):.0f} ms")

    stream, starts = model.stream(), itertools.cycle(range(0, len(audio) - size, size))
    medians, memory = [], []
    for _ in range(TENTHS):
        times = []
        for start in itertools.islice(starts, round(float(minutes) * 60 * rate / size / TENTHS)):
            began = time.perf_counter()
            stream.feed(audio[start : start + size])
            times.append(time.perf_counter() - began)
        medians.append(1000 * np.median(times))
        memory.append(resident_megabytes())
    print(f"Over {minutes} minutes and {len(stream.finish().words):,} words, in each tenth:")
    print(
        "  median ms a chunk:", *(f"{each:.2f}" for each in medians), f"(last / first {medians[-1] / medians[0]:.2f})"
    )
    print("  resident MB:", *(f"{each:.0f}" for each in memory))


if __name__ == "__main__":
    main(*sys.argv[1:3]) if sys.argv[1:] else sys.exit(__doc__)
