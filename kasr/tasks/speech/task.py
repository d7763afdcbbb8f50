"""Speech to text, with connectionist temporal classification or with a transducer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from kasr.contracts import Exporter, Features, Model
from kasr.data import Prepared, Record
from kasr.data.loader import Loader
from kasr.data.preparation import Example, prepare
from kasr.inference import InferenceModel
from kasr.io import console
from kasr.recipe import Recipe
from kasr.recipe.objectives import MAX_TOKENS_PER_FRAME, Transducer
from kasr.runs import Bundle, Run
from kasr.scoring.summary import show_commands
from kasr.tasks.speech import reference
from kasr.tasks.task import Description, Task
from kasr.text import WORD_START, Tokenizer


class CtcTask(Task):
    """Audio in, text out."""

    scripts: ClassVar[Mapping[str, Path]] = {"transcribe.py": Path(__file__).with_name("standalone.py")}

    def prepare(self, recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
        return prepare(recipe, tokenizer, earlier)

    def build(self, model: Model, features: Features, classes: int) -> Any:
        from kasr.tasks.speech.network import CtcNetwork

        return CtcNetwork(model, features, classes).make_weights()

    def batches(
        self, recipe: Recipe, examples: Sequence[Example], model: InferenceModel, loaded: Sequence[str]
    ) -> Loader:
        from kasr.tasks.speech.loading import adapt_normalizer, make_loader

        if recipe.features.normalize == "global" and not any(name.startswith("front_end/") for name in loaded):
            adapt_normalizer(recipe, examples, model.network.front_end)
        return make_loader(recipe, examples, model.network)

    def verify(self, source: Any, export: Any, records: Sequence[Record], exporter: Exporter) -> dict[str, Any]:
        from kasr.tasks.speech.verification import verify_export

        return verify_export(source, export, records, exporter)

    def write_reference(self, model: Any, folder: Path) -> None:
        reference.write(model, folder)

    def describe(self, export: Bundle) -> Description:
        return Description(_findings(export), _instructions(export, self._greedy_search(export)))

    def _greedy_search(self, export: Bundle) -> list[str]:
        return [
            f"take each frame's best class, merge repeats, drop the blank (class {export.blank_id}), join those lines"
        ]


class TransducerTask(CtcTask):
    """It has CTC's data and verification, and a network of its own."""

    options: Transducer

    def build(self, model: Model, features: Features, classes: int) -> Any:
        from kasr.tasks.speech.transducer import TransducerNetwork

        return TransducerNetwork(model, features, classes, self.options).make_weights()

    def _greedy_search(self, export: Bundle) -> list[str]:
        advance = "The frame stays after a token, and moves on after a blank"
        if durations := list(self.options.durations):
            advance = f"Move on by the likeliest of {durations} frames, and by at least one after a blank"
        return [
            f"give `predictor` the blank (class {export.blank_id}) and a `state` of zeros. Give `joint` the first",
            "frame of `encoded` and that prediction, and take the best class. If it is a token, keep it and give it to",
            f"`predictor` with the last state. {advance},",
            f"or after {MAX_TOKENS_PER_FRAME} tokens, or after one that leaves `state` as it was, to 0.001.",
            "At the end of the frames, join those lines",
        ]


def _findings(bundle: Bundle) -> list[str]:
    export = bundle.export or {}
    check = export["verification"]
    lines = [
        f"Largest log-probability error against Keras: {check['max_log_prob_error']:.1e}, over "
        f"{check['real_clips']} real clips and {check['noise_clips']} of noise"
    ]
    if check["level"] == "transcripts":
        change = 100 * (check["export_wer"] - check["keras_wer"])
        lines.append(
            f"WER: {check['keras_wer']:.2%} in Keras, {check['export_wer']:.2%} exported ({change:+.2f} points); "
            f"{check['same_transcripts']} of {check['real_clips']} transcripts are the same"
        )
    elif check["level"] != "commands":
        why = "every transcript was empty" if check["real_clips"] else "there were no real clips"
        lines.append(f"Checked for numerics only: {why}, so no WER was compared")
    if "keras_commands" in check:
        lines.append(f"In Keras, {show_commands(check['keras_commands'])}; exported, {show_commands(check)}")
    if count := check.get("synthetic_clips"):
        lines.append(f"Synthetic voices speak {count} of those clips")
    if streamed := export.get("stream_verification"):
        wer = "" if streamed["export_wer"] is None else f", and a WER of {streamed['export_wer']:.2%}"
        lines.append(f"Streamed: a largest error of {streamed['max_log_prob_error']:.1e}{wer}")
    if fixed := export.get("fixed_verification"):
        lines.append(f"`fixed`, in LiteRT's CompiledModel: a largest error of {fixed['max_log_prob_error']:.1e}")
    speed = f"{check['real_time_speed']:.0f} x real time on the machine that exported it"
    return [*lines, f"Size: {console.format_size(export['bytes'])}; speed: {speed}"]


def _instructions(bundle: Bundle, search: Sequence[str]) -> list[str]:
    normalize = bundle.text["normalize"]
    lines = [
        f"Samples are mono, {bundle.sample_rate} Hz, between -1 and 1. An output frame lasts "
        f"{1000 * bundle.frame_seconds:g} ms. To get text,",
        *search,
        f"of `tokens.txt`, and read `{WORD_START}` as a space. Case: {normalize['case']}. "
        f"Punctuation: {normalize['punctuation']}.",
    ]
    if bundle.text["name"] == "bytes":
        lines.append("A token such as `<0xC3>` is one byte of UTF-8.")
    if size := bundle.chunk_size:
        lines += [
            "",
            "To stream, start every `state_*` at zero, and pass each call's on to the next. Give up to",
            f"{size} samples a call, with their count in `length`; the first `length` frames that come out",
            "are new. Set `final` on the last call, which gives the remaining frames and clears the state.",
        ]
    lines += ["", *_port_instructions(bundle)]
    parts = [f"`{bundle.decode[key]}`" for key in ("lm", "lexicon", "grammar") if bundle.decode.get(key)]
    if bundle.decode.get("hotwords"):
        parts.append("hotwords")
    if parts:
        own = f"`kasr transcribe` searches with {' and '.join(parts)}, as `decode` in `kasr.json` says."
        lines += [f"{own} `transcribe.py` and", "the figures below are greedy.", ""]
    return lines


def _port_instructions(bundle: Bundle) -> list[str]:
    lines = []
    if fixed := (bundle.signatures or {}).get("fixed"):
        size = fixed["inputs"]["samples"]["shape"][1]
        use = "It is `stream`, with `final` as 0 or 1."
        if "final" not in fixed["inputs"]:
            seconds = size / bundle.sample_rate
            use = f"Pad a clip of up to {seconds:g} s with zeros, and give its number of samples as `length`."
            use += " The first `length` frames that come out are its own. Cut a longer recording in its pauses."
        lines += [f"For an app, `fixed` has static shapes and only float32 and int32. {use}", ""]
    if tolerance := (bundle.export or {}).get("reference_tolerance"):
        lines += [
            f"To check a port, run it on `{reference.AUDIO}`. For each frame, `{reference.OUTPUTS}` lists the trained",
            f"model's highest outputs as an index and a value. Yours should be within {tolerance:g} of them.",
            "",
        ]
    return lines
