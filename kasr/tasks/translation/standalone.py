"""Translates with the model in this folder: python translate.py [--task TASK] INPUT...

An INPUT is a .npy file of sign features or landmarks, or a sentence. It needs only NumPy and LiteRT (pip install numpy
ai-edge-litert). Its search is greedy, as that of `kasr translate --beam 1` is.
"""

import argparse
import itertools
import json
import re
import sys
import unicodedata
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

HERE = Path(__file__).parent
PAD, UNKNOWN, END = 0, 1, 2


def normalised(text: str, rules: dict[str, Any]) -> str:
    text = {"lower": text.lower(), "upper": text.upper()}.get(rules["case"], text)
    if rules["punctuation"] == "remove":
        kept = "'" + rules.get("keep", "")
        text = "".join(" " if unicodedata.category(each)[0] == "P" and each not in kept else each for each in text)
    return unicodedata.normalize(rules["form"], text)


def merged(word: str, codes: list[str], ranks: dict[str, int]) -> list[str]:
    """Applies subword-nmt's merges, the earliest first."""
    pieces = [*word[:-1], word[-1] + "</w>"] if codes[0] == "#version: 0.2" else [*word, "</w>"]
    while found := [
        (ranks[key], at) for at, pair in enumerate(itertools.pairwise(pieces)) if (key := " ".join(pair)) in ranks
    ]:
        at = min(found)[1]
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    return [*pieces[:-1], *filter(None, [pieces[-1].removesuffix("</w>")])]


def matched(piece: str, end: str, ids: dict[str, int]) -> list[int]:
    """Cuts a piece into the longest tokens that match."""
    found = []
    while piece:
        heads = ((size, piece[:size] + (end if size == len(piece) else "@@")) for size in range(len(piece), 0, -1))
        size, token = next((head for head in heads if head[1] in ids), (0, ""))
        if not size:
            return [UNKNOWN]
        found.append(ids[token])
        piece = piece[size:]
    return found


def encode_text(text: str, tokens: list[str], codes: list[str]) -> list[int]:
    ids = {token: index for index, token in enumerate(tokens[:-1]) if index > END}
    ranks = {line: rank for rank, line in reversed(list(enumerate(codes))) if " " in line and line[:8] != "#version"}
    found = []
    for word in text.split():
        pieces = merged(word, codes, ranks) if ranks and word != "<aug>" else [word]
        for place, piece in enumerate(pieces, 1):
            found += matched(piece, "@@" * (place < len(pieces)), ids)
    return [*found, END]


def search(interpreter: Interpreter, x: np.ndarray, task: str, extra_length: int) -> list[int]:
    signature, name = ("encode_sign", "features") if x.ndim > 1 else ("encode_text", "tokens")
    length, tag = np.array([len(x)], np.int32), np.array([task.endswith("text")], np.int32)
    if "classify" in interpreter.get_signature_list():
        return [
            int(interpreter.get_signature_runner("classify")(features=x[None], length=length)["log_probs"].argmax())
        ]
    encoded = interpreter.get_signature_runner(signature)(**{name: x[None]}, length=length, tag=tag)
    step, given = interpreter.get_signature_runner("step"), {key: encoded[key] for key in ("memory", "length")}
    limit, found = int(encoded["length"][0]) - 1 + extra_length, [PAD]
    cache = np.zeros((1, 1, limit + 1, encoded["memory"].shape[2]), np.float32)
    for at in range(limit):
        outputs = step(tokens=np.array([found[-1:]], np.int32), position=np.array([at], np.int32), cache=cache, **given)
        cache[:, :, at], scores = outputs["entry"], outputs["log_probs"][0, 0]
        scores[[PAD] if at else [PAD, END]] = -np.inf
        if scores.argmax() == END:
            break
        found.append(int(scores.argmax()))
    return found[1:]


def read(name: str, settings: dict[str, Any]) -> bytes:
    content = (HERE / name).read_bytes()
    if name.endswith(".txt"):
        content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").rstrip(b"\n")
    if settings["checksums"].get(name) not in (None, f"{zlib.crc32(content):08x}"):
        sys.exit(f"Damaged: {HERE / name} is not what was written. Copy the folder again.")
    return content


def main() -> None:
    settings = json.loads((HERE / "kasr.json").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=settings["model"]["tasks"])
    parser.add_argument("inputs", nargs="+", metavar="INPUT")
    arguments, interpreter = parser.parse_args(), Interpreter(model_content=read("model.tflite", settings))
    tokens = read("tokens.txt", settings).decode().split("\n")
    for source in arguments.inputs:
        signed, chosen = source.lower().endswith(".npy"), arguments.task or settings["decode"].get("task")
        tasks = [task for task in settings["model"]["tasks"] if task.startswith("sign") == signed]
        if not tasks or (arguments.task and chosen not in tasks):
            sys.exit(f"{source}: this needs {'a sentence' if signed else 'a .npy file'}.")
        task = chosen if chosen in tasks else tasks[0]
        try:
            if signed:
                x = np.atleast_2d(np.load(source)).astype(np.float32)
                if x.ndim > 2:  # Landmarks, where zeros may stand for a missing point.
                    x = np.where(x.any(-1, keepdims=True), x, np.float32("nan")).reshape(len(x), -1)
            else:
                codes = read("codes.txt", settings).decode().split("\n")
                text = normalised(source, settings["text"]["normalize"])
                x = np.array(encode_text("<aug> " * (task == "text2text") + text, tokens, codes), np.int32)
            found = search(interpreter, x, task, settings["decode"]["extra_length"]) if source.strip() else []
        except (OSError, ValueError, RuntimeError) as error:
            sys.exit(f"{source}: {error}")
        text = re.sub(r"@@( |$)", "", " ".join(tokens[index] for index in found))
        sys.stdout.buffer.write(f"{text}\n".encode())


if __name__ == "__main__":
    main()
