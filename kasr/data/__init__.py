"""From manifests and corpora to NumPy batches. Nothing here imports Keras."""

from kasr.data.corpus import Archive, Corpus
from kasr.data.records import Audio, Dataset, Problem, Record

__all__ = ["Archive", "Audio", "Corpus", "Dataset", "Problem", "Record"]
