"""Keras layers for models. Padding never changes their results, and their randomness is stateless."""

from kasr.nn.backend import keep_float
from kasr.nn.blocks import Stack, in_turn, shared
from kasr.nn.ctc import ctc_loss
from kasr.nn.front_end import FrontEnd
from kasr.nn.layers import (
    LSTM,
    Conv2D,
    DepthwiseConv1D,
    Dropout,
    LayerNorm,
    MaskedBatchNorm,
    at_least,
    convolve,
    frame_indices,
    mask_padding,
    sum_over_time,
    valid_frames,
)
from kasr.nn.network import Losses, Network, get_weights, named_weights, set_weights
from kasr.nn.signatures import Signature, Tensors, collecting_activations, expose, spec
from kasr.nn.spectrogram import Spectrogram, fft_size, magnitude, mel_filters, slaney_filters
from kasr.nn.speech_model import SpeechModel
from kasr.nn.streaming import Carry, Chunks, attention_bias, only_valid
from kasr.nn.transformer import TransformerBlock, TransformerModule, TransformerShape, as_clips, as_rows, gelu

__all__ = [
    "LSTM",
    "Carry",
    "Chunks",
    "Conv2D",
    "DepthwiseConv1D",
    "Dropout",
    "FrontEnd",
    "LayerNorm",
    "Losses",
    "MaskedBatchNorm",
    "Network",
    "Signature",
    "Spectrogram",
    "SpeechModel",
    "Stack",
    "Tensors",
    "TransformerBlock",
    "TransformerModule",
    "TransformerShape",
    "as_clips",
    "as_rows",
    "at_least",
    "attention_bias",
    "collecting_activations",
    "convolve",
    "ctc_loss",
    "expose",
    "fft_size",
    "frame_indices",
    "gelu",
    "get_weights",
    "in_turn",
    "keep_float",
    "magnitude",
    "mask_padding",
    "mel_filters",
    "named_weights",
    "only_valid",
    "set_weights",
    "shared",
    "slaney_filters",
    "spec",
    "sum_over_time",
    "valid_frames",
]
