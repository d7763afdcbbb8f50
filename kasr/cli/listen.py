"""`kasr listen`."""

import contextlib
import queue
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import kasr
from kasr.cli.decoding import decoding_flags, formatted
from kasr.errors import KasrError
from kasr.io import console
from kasr.io.remote import locate

if TYPE_CHECKING:
    import numpy as np

BLOCK_SECONDS = 0.05
#: The microphone's audio waits for at most this long for a model that is too slow. After that it is dropped.
BACKLOG_SECONDS = 60
#: A microphone that sends nothing for this long has gone.
STALL_SECONDS = 5


@click.command()
@click.argument("model")
@click.argument("file", required=False, metavar="[FILE|-]")
@click.option(
    "--format", "style", type=click.Choice(["text", "json"]), default="text", help="json adds times and intents."
)
@click.option("--device", metavar="NAME", help="The microphone, by its number or a part of its name.")
@click.option(
    "--rate",
    type=click.IntRange(1000, 384000),
    metavar="HZ",
    help="The sample rate of raw PCM.  [default: the model's]",
)
@decoding_flags
def listen(
    model: str, file: str | None, style: str, device: str | None, rate: int | None, decode: dict[str, Any]
) -> None:
    """Print each utterance as soon as it ends.

    It listens to the microphone until Ctrl-C, or to FILE. - is raw 16-bit mono PCM on standard input.
    Under a grammar, speech that is no command gives an empty line.
    """
    from kasr.data import Audio
    from kasr.data.audio import pcm_blocks, read_blocks
    from kasr.inference import Recognizer

    if rate and file != "-":
        raise click.UsageError("--rate is for raw PCM on standard input. Files and microphones have their own.")
    if device and file:
        raise click.UsageError("--device chooses a microphone. Leave out FILE, or this option.")
    recognizer = Recognizer.of(kasr.load(model)).with_decoding(**decode)
    recognizer.session()  # A stored grammar or language model is read now, and not after the first utterance.
    with contextlib.ExitStack() as stack:
        if file == "-":
            blocks = _until_interrupted(pcm_blocks(sys.stdin.buffer))  # type: ignore[arg-type]
        elif file:
            rate, _, blocks = read_blocks(Audio(locate(file)), BLOCK_SECONDS)
        else:
            rate, blocks = stack.enter_context(_microphone(device))
        for utterance in recognizer.utterances(blocks, rate):
            click.echo(formatted(utterance, style, file or "microphone"), nl=False)


def _until_interrupted(blocks: Iterator["np.ndarray"]) -> Iterator["np.ndarray"]:
    """Ctrl-C ends live audio, and what was being said is still transcribed."""
    with contextlib.suppress(KeyboardInterrupt):
        yield from blocks


@contextlib.contextmanager
def _microphone(device: str | None) -> Iterator[tuple[int, Iterator["np.ndarray"]]]:
    remedy = "Connect one, name a FILE, or pipe audio in: arecord -t raw -f S16_LE -r 16000 | kasr listen MODEL -"
    try:
        with console.silenced():
            import sounddevice
    except OSError as error:
        raise KasrError(f"A microphone needs PortAudio ({error}). Run: sudo apt install libportaudio2") from error
    waiting: queue.Queue[Any] = queue.Queue(round(BACKLOG_SECONDS / BLOCK_SECONDS))

    def arrived(samples: "np.ndarray", *_: Any) -> None:
        with contextlib.suppress(queue.Full):
            waiting.put_nowait(samples.copy())

    def blocks() -> Iterator["np.ndarray"]:
        warned = False
        while True:
            if waiting.full() and not warned:
                warned = True
                console.warn("The model is slower than the speech, so some audio is dropped. Use a smaller one.")
            try:
                yield waiting.get(timeout=STALL_SECONDS)
            except queue.Empty:
                raise KasrError(f"The microphone has stopped. {remedy}") from None

    try:
        found = sounddevice.query_devices(int(device) if device and device.isdecimal() else device, "input")
        rate = round(found["default_samplerate"])
        stream = sounddevice.InputStream(rate, round(rate * BLOCK_SECONDS), found["index"], 1, callback=arrived)
    except (sounddevice.PortAudioError, ValueError) as error:
        raise KasrError(f"There is no microphone to listen to ({error}). {remedy}") from error
    with stream:
        console.say(f"Listening to {found['name']}. Ctrl-C ends.")
        yield rate, _until_interrupted(blocks())
