"""kasr's beam search, with its default weights.

Arguments: the export, the frames' .npz file, and optionally an ARPA model.
"""

import sys

import numpy as np
import work

import kasr

if __name__ == "__main__":
    model = kasr.load(sys.argv[1], beam=work.BEAM, lm=sys.argv[3] if sys.argv[3:] else None)
    hop = round(model.bundle.frame_seconds * model.sample_rate)

    def decode(frames: np.ndarray) -> str:
        session = model.session()
        session.feed_frames(frames, len(frames) * hop)
        return session.finish().text

    work.report(**work.timed_transcripts(decode, sys.argv[2]))
