"""pyctcdecode's beam search, with its default weights.

Arguments: the labels' JSON file, the frames' .npz file, and optionally an ARPA model.
"""

import json
import sys
from pathlib import Path

import work
from pyctcdecode import build_ctcdecoder

if __name__ == "__main__":
    decoder = build_ctcdecoder(json.loads(Path(sys.argv[1]).read_text()), *sys.argv[3:])
    work.report(**work.timed_transcripts(lambda frames: decoder.decode(frames, beam_width=work.BEAM), sys.argv[2]))
