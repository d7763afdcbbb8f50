"""Reads manifests and corpora, and turns them into NumPy batches. Nothing here imports Keras."""

from kasr.data.audio import read_audio, wav_bytes
from kasr.data.cache import ClipCache, cache_folder
from kasr.data.clips import among, identities
from kasr.data.corpus import Archive, Corpus
from kasr.data.download import downloaded
from kasr.data.loader import pad_rows
from kasr.data.manifests import read_manifest
from kasr.data.preparation import Prepared
from kasr.data.records import AUDIO_SUFFIXES, Audio, Dataset, Problem, Record, digest_of, require_audio
from kasr.data.signs.inputs import HDF5_SUFFIXES, FeatureFile
from kasr.data.signs.loader import SignLoader
from kasr.data.signs.manifests import names_data, read_sign_manifest
from kasr.data.signs.preparation import prepare_signs
from kasr.data.signs.video import Video, VideoSegment, read_video
from kasr.data.sources import read_source
from kasr.data.splits import measure

__all__ = [
    "AUDIO_SUFFIXES",
    "HDF5_SUFFIXES",
    "Archive",
    "Audio",
    "ClipCache",
    "Corpus",
    "Dataset",
    "FeatureFile",
    "Prepared",
    "Problem",
    "Record",
    "SignLoader",
    "Video",
    "VideoSegment",
    "among",
    "cache_folder",
    "digest_of",
    "downloaded",
    "identities",
    "measure",
    "names_data",
    "pad_rows",
    "prepare_signs",
    "read_audio",
    "read_manifest",
    "read_sign_manifest",
    "read_source",
    "read_video",
    "require_audio",
    "wav_bytes",
]
