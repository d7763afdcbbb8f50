"""The library's `build_lm` and `tune_lm`. Like `kasr.api`, each imports what it needs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kasr import api, console
from kasr.errors import UsageError, some_of

if TYPE_CHECKING:
    from kasr.contracts import Normalization
    from kasr.inference import Recognizer
    from kasr.inference.tuning import Tuning
    from kasr.text import Tokenizer

TRIALS, MAX_WEIGHT, MAX_BONUS = 60, 3.0, 5.0


def build_lm(
    text: api.Sources,
    out: api.PathLike,
    *,
    model: Recognizer | api.PathLike | None = None,
    order: int = 3,
    prune: Sequence[int] = (),
    max_words: int | None = None,
    ids: bool | None = None,
) -> Path:
    """Writes an ARPA model of text files or of the transcripts of data, normalised as `model` does."""
    from kasr.data.sentences import read_sentences
    from kasr.decoding.kneser_ney import KneserNey
    from kasr.text import normalize

    out, sources = Path(out), _listed(text)
    if not 2 <= order <= 6:
        raise UsageError(f"Expected an order from 2 to 6, found {order}.")
    if len(prune) > order or list(prune) != sorted(prune):
        raise UsageError(f"prune: expected at most {order} counts, none below the one before, found {list(prune)}.")
    _require_replaceable(out)
    rules, tokenizer = _text_of(model)
    sentences = (normalize(line, rules).split() for source in sources for line in read_sentences(source, ids))
    built = KneserNey(sentences, order, prune, max_words)
    built.write(out)
    counts = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(built.counts, 1))
    size = console.format_size(out.stat().st_size)
    console.say(f"From {built.running_words:,} words in {built.sentences:,} sentences: {counts}; {size}.")
    if built.fallbacks:
        lengths = " and ".join(f"{n}-grams" for n in built.fallbacks)
        console.say(
            f"The text is too small or too regular to estimate discounts for {lengths}, so fixed ones are used."
        )
    if tokenizer and (lost := [word for word in built.words if tokenizer.encode(word) is None]):
        console.warn(f"The model cannot spell {len(lost):,} of the words, so it will never say them: {some_of(lost)}.")
    return out


def tune_lm(
    model: Recognizer | api.PathLike,
    data: api.Sources = (),
    *,
    trials: int = TRIALS,
    max_weight: float = MAX_WEIGHT,
    max_bonus: float = MAX_BONUS,
    **decode: Any,
) -> Tuning:
    """Tunes the weights of `lm=` on `data`, by default the dev data, and stores all of `decode` with the model."""
    from kasr.data.splits import read_sets, require_whole
    from kasr.importers import is_converted
    from kasr.inference import Recognizer
    from kasr.inference.own_data import own_sets
    from kasr.inference.tuning import store, tune

    if trials < 1 or not (0 <= max_weight < 1e3 and 0 <= max_bonus < 1e3):
        raise UsageError("Expected at least one trial, and a largest weight and bonus from 0 to 1000.")
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".zip":
        raise UsageError(f"{model}: weights cannot be stored in a zip. Tune the run, then export it again.")
    sets = require_whole(read_sets(_listed(data), "dev"))
    loaded = Recognizer.of(api.load(model) if isinstance(model, str | os.PathLike) else model)
    recognizer = loaded.with_decoding(**decode)
    if not recognizer.decoder.options.lm:
        raise UsageError("This model has no language model to tune. Name one with --lm.")
    decoder, found = tune(recognizer, sets or own_sets(recognizer, "dev"), trials, max_weight, max_bonus)
    if loaded.folder and is_converted(loaded.folder):
        # Everything on this machine shares the converted copy, so its plain results must not change.
        store(decoder, loaded.folder, with_files=False)
        console.say("Stored the weights. They apply whenever this model is given this language model.")
    elif loaded.folder:
        store(decoder, loaded.folder)
        console.say(
            f"Stored the weights and the language model in {loaded.folder}. Exports made from now on have them."
        )
    loaded.decoder = decoder
    return found


def _listed(sources: api.Sources) -> Sequence[api.PathLike]:
    return [sources] if isinstance(sources, str | os.PathLike) else sources


def _require_replaceable(out: Path) -> None:
    """An earlier ARPA model may be replaced, but no other file."""
    from kasr.decoding.ngram import ArpaReader
    from kasr.errors import KasrError

    if out.suffix in (".scorer", ".binary", ".bin", ".klm"):
        raise UsageError(f"{out}: kasr builds ARPA models. End the name in .arpa or .arpa.gz.")
    if out.is_dir() or (out.is_file() and out.stat().st_size):
        try:
            ArpaReader(out)
        except KasrError as error:
            raise UsageError(f"{out} exists and is not an ARPA model, so it is left. Choose another --out.") from error


def _text_of(model: Recognizer | api.PathLike | None) -> tuple[Normalization, Tokenizer | None]:
    """Without loading the network."""
    from kasr.bundle import Bundle
    from kasr.contracts import Normalization
    from kasr.inference.loaded import load_tokenizer
    from kasr.runs import model_folder

    if model is None:
        return Normalization(), None
    if not isinstance(model, str | os.PathLike):
        return model.text.normalize, model.tokenizer
    folder = model_folder(model)
    bundle = Bundle.read(folder)
    return bundle.options("tokenizers", "text").normalize, load_tokenizer(folder, bundle)
