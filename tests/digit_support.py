"""Synthetic digits, each a tone, in FSDD's layout; and an encoder for TIDIGITS's file format."""

import numpy as np
import soundfile

RATE = 8000
SAMPLES = 960
TAKES = {"test": (0, 1), "dev": (5, 6), "train": (10, 11, 12)}


def tone(digit, seed=0):
    rng = np.random.default_rng([digit, seed])
    wave = np.sin(2 * np.pi * 300 * (digit + 1) * np.arange(SAMPLES) / RATE) * np.hanning(SAMPLES)
    return (rng.uniform(0.2, 0.5) * wave + rng.normal(0, 0.003, SAMPLES)).astype(np.float32)


def pitches(samples):
    """The digits in joined tones, found without kasr."""
    peaks = np.abs(np.fft.rfft(samples.reshape(-1, SAMPLES))).argmax(1) * RATE / SAMPLES
    return "".join(str(round(peak / 300) - 1) for peak in peaks)


def write_fsdd(folder):
    (folder / "recordings").mkdir(parents=True)
    for digit in range(10):
        for number, speaker in enumerate(("ann", "bob")):
            for take in (take for takes in TAKES.values() for take in takes):
                path = folder / "recordings" / f"{digit}_{speaker}_{take}.wav"
                soundfile.write(path, tone(digit, 100 * number + take), RATE)
    return folder


def shortened_sphere(pcm, rate, block=256):
    """Mono 16-bit samples as NIST SPHERE around a stream in Robinson's shorten format, version 2."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (f"{value % 2**bits:0{bits}b}" if bits else "")

    def long(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    first_difference, stop, block_size, energy = 1, 4, 5, 11
    bits = [*map(long, (5, 1, block, 0, 0, 0))]  # signed little-endian, one channel, no LPC, no mean, nothing skipped
    steps = np.diff(pcm.astype(int), prepend=0).tolist()
    for start in range(0, len(steps), block):
        part = steps[start : start + block]
        bits += [rice(block_size, 2), long(len(part))] * (len(part) < block)
        bits += [rice(first_difference, 2), rice(energy, 3)]
        bits += [rice(2 * step if step >= 0 else 2 * ~step + 1, energy + 1) for step in part]
    text = "".join(bits) + rice(stop, 2)
    text += "0" * (-len(text) % 32)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(pcm)}\nsample_rate -i {rate}\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return header.encode().ljust(1024) + b"ajkg\x02" + int(text, 2).to_bytes(len(text) // 8, "big")
