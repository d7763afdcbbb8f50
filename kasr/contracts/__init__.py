"""The base classes of the plugins that a recipe can name. docs/plugins.md has a tutorial.

A plugin is a frozen pydantic class whose fields are its recipe keys. Its module must not import Keras, so that a recipe
is validated quickly; methods that need Keras import it themselves.
"""

from kasr.contracts.formats import Card, Checkpoint, Converted, Converter, Exporter, Imported, Importer
from kasr.contracts.models import (
    LANGUAGE_CODE,
    STAGES,
    Augmentation,
    BandedFeatures,
    Features,
    FineTuning,
    FramedFeatures,
    Inputs,
    Model,
    Normalization,
    Offer,
    Stage,
    TensorAugmentation,
    Text,
    Timeline,
    WaveformAugmentation,
)
from kasr.contracts.options import Fraction, Names, Options, Plugin, Range, Span, Tensor

__all__ = [
    "LANGUAGE_CODE",
    "STAGES",
    "Augmentation",
    "BandedFeatures",
    "Card",
    "Checkpoint",
    "Converted",
    "Converter",
    "Exporter",
    "Features",
    "FineTuning",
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
