"""kasr's beam search. Arguments: the export, the frames' .npz file, and any ARPA model."""

import sys

import work

import kasr

#: From `kasr lm tune` on 16 clips of LibriSpeech's dev-clean and test-clean, and 25 of Common Voice.
WEIGHTS = {"lm_weight": 0.38, "word_bonus": 0.96, "unknown_penalty": 6.64}

if __name__ == "__main__":
    model = kasr.load(sys.argv[1], beam=work.BEAM, **({"lm": sys.argv[3]} | WEIGHTS if sys.argv[3:] else {}))
    hop = round(model.bundle.frame_seconds * model.sample_rate)
    work.report(**work.timed_transcripts(lambda frames: model.decode(frames, len(frames) * hop).text, sys.argv[2]))
