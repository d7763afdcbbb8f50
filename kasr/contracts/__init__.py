"""What a plugin that a recipe can name must provide.

A plugin is a frozen pydantic class: its fields are its recipe keys. The module that holds it imports
no Keras, so that recipes are checked at once; methods that need Keras import it themselves.
"""

from kasr.contracts.augmentations import Augmentation, TensorAugmentation, Timeline, WaveformAugmentation
from kasr.contracts.formats import Card, Exporter, Imported, Importer
from kasr.contracts.models import (
    LANGUAGE_CODE,
    STAGES,
    BandedFeatures,
    Features,
    FramedFeatures,
    Inputs,
    Model,
    Normalization,
    Offer,
    Stage,
    Text,
)
from kasr.contracts.options import Fraction, Names, Options, Plugin, Range, Span, Tensor

__all__ = [
    "LANGUAGE_CODE",
    "STAGES",
    "Augmentation",
    "BandedFeatures",
    "Card",
    "Exporter",
    "Features",
    "Fraction",
    "FramedFeatures",
    "Imported",
    "Importer",
    "Inputs",
    "Model",
    "Names",
    "Normalization",
    "Offer",
    "Options",
    "Plugin",
    "Range",
    "Span",
    "Stage",
    "Tensor",
    "TensorAugmentation",
    "Text",
    "Timeline",
    "WaveformAugmentation",
]
