"""Makes the demo's synthetic speech: digit strings in espeak-ng's voices. Needs espeak-ng on the PATH.

To keep the package small, each training and dev voice is one Opus file that the manifest cuts into
segments. Test clips are separate files, so that users have something to pass to `kasr transcribe`.
"""

import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

OUT = Path(__file__).parent.parent / "plugins/kasr_plugins/corpora/demo_data"
RATE = 16000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ACCENTS = ["en-us", "en-gb", "en-gb-x-rp", "en-gb-scotland", "en-029", "en-us-nyc"]
VOICES = {
    "train": "adam Alex Alicia Andrea Andy Annie antonio aunty belinda benjamin boris caleb david Denis "
    "Diogo ed Gene gustave Henrique iven Jacky john Lee marcelo Mario max michel pablo paul quincy steph "
    "anika f1 f2 f4 klatt klatt2 m1 m2 m4 m5 m7 norbert sandro shelby grandma",
    "dev": "Hugo rob f5 m6 travis pedro",
    "test": "linda Michael f3 m3 victor zac miguel Marco",
}
CLIPS_PER_VOICE = {"train": 14, "dev": 10, "test": 10}


def speak(text: str, voice: str, rng: np.random.Generator) -> np.ndarray:
    settings = ["-s", str(rng.integers(135, 200)), "-p", str(rng.integers(30, 70))]
    command = ["espeak-ng", "-v", f"{rng.choice(ACCENTS)}+{voice}", *settings, "--stdout", text]
    wave = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wave), dtype="float32")
    samples = soxr.resample(samples, rate, RATE)
    loud = np.flatnonzero(np.abs(samples) > 0.01 * np.abs(samples).max())
    samples = np.pad(samples[: loud[-1]], rng.integers(RATE // 20, RATE // 6, size=2))
    samples = samples[: len(samples) // 160 * 160]  # whole hundredths of a second
    return samples * (rng.uniform(0.2, 0.8) / np.abs(samples).max())


def write(name: str, samples: np.ndarray) -> None:
    (OUT / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(OUT / name, samples, RATE, format="OGG", subtype="OPUS", compression_level=0.975)


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    rng = np.random.default_rng(0)
    for split, voices in VOICES.items():
        rows = []
        for voice in voices.split():
            texts = [" ".join(rng.choice(DIGITS, rng.integers(1, 7))) for _ in range(CLIPS_PER_VOICE[split])]
            clips = [speak(text, voice, rng) for text in texts]
            start = 0
            for index, (text, clip) in enumerate(zip(texts, clips, strict=True)):
                if split == "test":
                    place = {"audio_filepath": f"test/{voice}-{index}.opus"}
                    write(place["audio_filepath"], clip)
                else:
                    place = {"audio_filepath": f"{split}/{voice}.opus", "offset": start / RATE}
                rows.append(place | {"duration": len(clip) / RATE, "text": text, "speaker": voice})
                start += len(clip)
            if split != "test":
                write(f"{split}/{voice}.opus", np.concatenate(clips))
        (OUT / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        print(f"{split}: {len(rows)} clips, {sum(row['duration'] for row in rows) / 60:.1f} minutes")


if __name__ == "__main__":
    main()
