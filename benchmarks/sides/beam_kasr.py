"""kasr's beam search, with its default weights. Arguments: the export, the frames' .npz file, and any ARPA model."""

import sys

import work

import kasr

if __name__ == "__main__":
    model = kasr.load(sys.argv[1], beam=work.BEAM, lm=sys.argv[3] if sys.argv[3:] else None)
    hop = round(model.bundle.frame_seconds * model.sample_rate)
    work.report(**work.timed_transcripts(lambda frames: model.decode(frames, len(frames) * hop).text, sys.argv[2]))
