"""`kasr.build_lm` and `kasr.tune_lm`."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kasr.contracts import Normalization
from kasr.data import lm_text
from kasr.data.clips import Clips, records_in
from kasr.data.in_memory import as_sources
from kasr.data.splits import divide, read_sets, require_no_problems
from kasr.decoding.lm.kneser_ney import CHARACTER_ORDER, WORD_ORDER, KneserNey, spelled
from kasr.errors import DataError, UsageError, some_of
from kasr.inference.loading import load, load_tokenizer
from kasr.inference.speech.model import SearchRecognizer
from kasr.inference.speech.tuning import Tuning, store, tune
from kasr.io import console, storage
from kasr.io.lines import numbered_lines
from kasr.runs import Bundle, enclosing_run, model_folder
from kasr.runs.resolving import is_converted
from kasr.text import Tokenizer, normalize, scripts
from kasr.text.normalization import TAG, describe_tags
from kasr.text.tokenizer import has_whole_words

ModelOrPath = SearchRecognizer | str | os.PathLike[str]
#: No other toolkit begins its unigrams in this way.
_OWN_ARPA_HEAD = re.compile(r"\\1-grams:\n\S+\t<unk>\n-99\.000000\t<s>")


def build_lm(
    text: Any,
    out: str | os.PathLike[str],
    *,
    model: ModelOrPath | None = None,
    order: int | None = None,
    characters: bool = False,
    prune: Sequence[int] = (),
    max_words: int | None = None,
    ids: bool | None = None,
    keep_held_out: bool = False,
    keep_tags: bool = False,
) -> Path:
    """Writes an ARPA model of text files or of the transcripts of data, normalised as `model` does.

    The dev and test sentences of the model's run are left out, unless `keep_held_out`. With `characters`, the model
    predicts each character from those before it, and so scores words that the text lacks too.
    """
    out, sources = Path(out), as_sources(text, "train")
    if order is None:
        order = CHARACTER_ORDER if characters else WORD_ORDER
    if not 2 <= order <= 6:
        raise UsageError(f"Expected an order from 2 to 6, found {order}.")
    if characters and max_words:
        raise UsageError("max_words: a character model has no words. Make it smaller with prune or order.")
    if len(prune) > order or list(prune) != sorted(prune):
        raise UsageError(f"prune: expected at most {order} counts, none below the one before, found {list(prune)}.")
    _require_replaceable(out)
    rules, tokenizer, folder = _text_of(model)
    held_out = lm_text.HeldOutFilter(None if keep_held_out else _clips_of(folder, rules))
    keep_tags = keep_tags or (rules.tags == "keep" and rules.version > 1)
    word_rules = rules.model_copy(update={"tags": "keep"}) if keep_tags else rules
    # A model whose tokens are whole words outputs them unsplit, whatever the script.
    whole_words = tokenizer and has_whole_words(tokenizer)
    tags, rows = list[str](), list[int]()

    def sentences() -> Iterator[list[str]]:
        for row in (row for source in sources for row in lm_text.read_sentences(source, ids)):
            line = row if isinstance(row, str) else row.text
            if held_out.allows(normalize(line, rules) if held_out else ""):
                if not isinstance(row, str):
                    rows.append(lm_text.row_digest(row))
                if found := [tag for tag in TAG.findall(line) if not keep_tags or tag.lower() in ("<s>", "</s>")]:
                    tags.extend(found)
                    line = TAG.sub(lambda tag: " " if tag[0] in found else tag[0], line)
                text = normalize(line, word_rules)
                words = text.split() if whole_words else scripts.ngram_words(text)
                yield spelled(words) if characters else words
        if held_out.dropped:
            console.say(
                f"Left out {held_out.dropped:,} sentences of the run's dev and test data. --keep-held-out keeps them."
            )

    built = KneserNey(sentences(), order, prune, max_words)
    built.write(out)
    if not storage.is_stream(out):
        lm_text.remember_rows(out, [] if keep_held_out or held_out else rows)
    if tags:
        console.say(describe_tags(tags, "But for <s> and </s>, --keep-tags"))
    counts = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(built.counts, 1))
    size = console.format_size(out.stat().st_size)
    units = "characters" if characters else "words"
    console.say(f"From {built.running_words:,} {units} in {built.sentences:,} sentences: {counts}; {size}.")
    if built.fallbacks:
        lengths = " and ".join(f"{n}-grams" for n in built.fallbacks)
        console.say(
            f"The text is too small or too regular to estimate discounts for {lengths}, so fixed ones are used."
        )
    if tokenizer and not characters and (lost := [word for word in built.words if tokenizer.encode(word) is None]):
        console.warn(f"The model cannot spell {len(lost):,} of the words, so it cannot output them: {some_of(lost)}.")
    return out


def tune_lm(
    model: ModelOrPath,
    data: Any = (),
    *,
    trials: int = 60,
    max_weight: float = 3.0,
    max_bonus: float = 5.0,
    **decode: Any,
) -> Tuning:
    """Tunes the weights of `lm=` on `data`, by default the dev data, and stores all of `decode` with the model."""
    if trials < 1 or not (0 <= max_weight < 1e3 and 0 <= max_bonus < 1e3):
        raise UsageError("Expected at least one trial, and a largest weight and bonus from 0 to 1000.")
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".zip":
        raise UsageError(f"{model}: weights cannot be stored in a zip. Tune the run, then export it again.")
    sets = require_no_problems(read_sets(data, "dev"))
    loaded = SearchRecognizer.of(load(model) if isinstance(model, str | os.PathLike) else model)
    recognizer = loaded.with_decoding(**decode)
    if not recognizer.decoder.options.lm:
        raise UsageError("This model has no language model to tune. Name one with --lm.")
    sets, lm = sets or recognizer.own_sets("dev"), recognizer.decoder.options.lm
    if clips := _clips_of(loaded.folder, loaded.text.normalize):
        lm_text.require_fair_tuning(lm, records_in(sets), clips)
    decoder, found = tune(recognizer, sets, trials, max_weight, max_bonus)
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


def _require_replaceable(out: Path) -> None:
    """An ARPA model that kasr built may be replaced, but no other file."""
    if out.suffix in (".scorer", ".binary", ".bin", ".klm"):
        raise UsageError(f"{out}: kasr builds ARPA models. End the name in .arpa or .arpa.gz.")
    if not (out.is_dir() or (out.is_file() and out.stat().st_size and not storage.is_stream(out))):
        return
    with contextlib.suppress(DataError):
        if _OWN_ARPA_HEAD.search("\n".join(line for _, line in itertools.islice(numbered_lines(out), 15))):
            return
    raise UsageError(f"{out} exists and is not an ARPA model that kasr built, so it is left. Choose another --out.")


def _clips_of(model: Path | None, rules: Normalization) -> Clips | None:
    """A run of format 1 has no record, so its splits are made again, if its data is still there."""
    if not (run := model and enclosing_run(model)):
        return None
    with contextlib.suppress(DataError):
        return Clips.read(run.folder) or divide(run.data, rules, run)[1]
    return None


def _text_of(model: ModelOrPath | None) -> tuple[Normalization, Tokenizer | None, Path | None]:
    """The model's normalisation rules, tokenizer and folder, without loading its network."""
    if model is None:
        return Normalization(), None, None
    if not isinstance(model, str | os.PathLike):
        return model.text.scoring, model.tokenizer, model.folder
    folder = model_folder(model)
    bundle = Bundle.read(folder)
    return bundle.options("tokenizers", "text").scoring, load_tokenizer(folder, bundle), folder
