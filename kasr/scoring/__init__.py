"""Error rates."""

from kasr.scoring.scores import Scores, Utterance, compare

__all__ = ["Scores", "Utterance", "compare"]
