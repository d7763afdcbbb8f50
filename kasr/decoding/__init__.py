"""From log-probabilities to words."""

from kasr.decoding.ctc.greedy import GreedySearch, negative_log_likelihood
from kasr.decoding.translation import SignedWord, Translation
from kasr.decoding.words import Transcript

__all__ = ["GreedySearch", "SignedWord", "Transcript", "Translation", "negative_log_likelihood"]
