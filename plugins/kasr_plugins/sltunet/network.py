"""SLTUNet's network: private and then shared encoder layers, one decoder, and one tied embedding."""

import functools
from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.data.signs.contracts import TAGS
from kasr.nn import Dropout, valid_frames
from kasr_plugins.sltunet import SltUnet
from kasr_plugins.sltunet.layers import DecoderLayer, EncoderLayer, bias_for, dense, keys_of, layer_norm, positions


class SltUnetNetwork(keras.Model):
    def __init__(self, options: SltUnet, vocabulary: int) -> None:
        super().__init__(autocast=False)
        self.options, width = options, options.width
        #: The size of one position's keys and values, over all decoder layers.
        self.state_size = 2 * width * options.decoder_layers
        start = keras.initializers.RandomNormal(0.0, width**-0.5)
        self.embedding = layers.ReversibleEmbedding(vocabulary, width, embeddings_initializer=start, name="embedding")
        self.input_norm, self.dropout = layer_norm("input_norm"), Dropout(options.dropout)

        def encoder(name: str, places: range) -> list[Any]:
            return [EncoderLayer(options, name=f"{name}_{place}") for place in places]

        private = range(options.private_layers)
        self.text_layers = encoder("text_encoder", private) if "text" in options.reads else []
        self.sign_layers = encoder("sign_encoder", private) if "sign" in options.reads else []
        self.shared_layers = encoder("encoder", range(options.private_layers, options.encoder_layers))
        self.decoder_layers = [
            DecoderLayer(options, name=f"decoder_{place}") for place in range(options.decoder_layers)
        ]
        if "sign" in options.reads:
            self.sign_input = dense(options, width, "sign_input")
            self.ctc_head = dense(options, vocabulary + 1, "ctc_head") if options.ctc_weight else None
        self.encoder_norm, self.decoder_norm = (
            layer_norm(name) if options.norm == "pre" else layers.Identity()
            for name in ("encoder_norm", "decoder_norm")
        )

    def build(self, x_shape: Any) -> None:
        width = self.options.width
        self.token_bias = self.add_weight((width,), "zeros", name="token_bias")
        self.tags = self.add_weight((len(TAGS), width), keras.initializers.RandomNormal(0.0, width**-0.5), name="tags")

    def call(
        self, x: Tensor, lengths: Tensor, tags: Tensor, targets: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the network with teacher forcing.

        Returns the decoder's states [B, U, D] that predict each of `targets`, the CTC logits [B, S, V + 1] or None, and
        the encoder's output lengths.
        """
        memory, lengths = self.encode(x, lengths, tags, training)
        (batch, size), width = ops.shape(targets), self.options.width
        y = ops.pad(self._embedded(targets), [[0, 0], [1, 0], [0, 0]])[:, :-1]
        y = self.dropout(self._placed(y, ops.arange(size)), training=training)
        earlier = bias_for(ops.arange(size)[None] <= ops.arange(size)[:, None])
        keys = {"keys": keys_of(None, batch), "memory_keys": keys_of(ops.reshape(memory, (-1, width)), batch)}
        bias = _padding_bias(memory, lengths)
        for layer in self.decoder_layers:
            y, _ = layer(y, earlier, bias, **keys, training=training)
        ctc_logits = self.ctc_logits(memory) if len(x.shape) == 3 and self.options.ctc_weight else None
        return ops.reshape(self.decoder_norm(y), (batch, size, width)), ctc_logits, lengths

    def encode(self, x: Tensor, lengths: Tensor, tags: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Features [B, T, F] or tokens [B, T] to [B, T + 1, D], with the tag in front."""
        signs = len(x.shape) == 3
        x = _by_rows(self.sign_input, x) if signs else self._embedded(x)
        tag = ops.expand_dims(ops.cast(ops.take(self.tags, tags, 0), x.dtype), 1)
        x, lengths = ops.concatenate([tag, x], 1), lengths + 1
        bias, (batch, size, width) = _padding_bias(x, lengths), ops.shape(x)
        x = self.dropout(self.input_norm(self._placed(x, ops.arange(size))), training=training)
        for layer in (*(self.sign_layers if signs else self.text_layers), *self.shared_layers):
            x = layer(x, bias, training=training)
        return ops.reshape(self.encoder_norm(x), (batch, size, width)), lengths

    def logits(self, states: Tensor) -> Tensor:
        return self.embedding(states, reverse=True)

    def ctc_logits(self, memory: Tensor) -> Tensor:
        return _by_rows(self.ctc_head, memory)

    def remember(self, memory: Tensor) -> Tensor:
        """Precomputes the cross-attention keys and values [B, S, state_size] that `step` takes as its `memory`."""
        return ops.concatenate([_by_rows(layer.cross_attention.key_value, memory) for layer in self.decoder_layers], 2)

    def step(
        self, tokens: Tensor, position: Tensor, cache: Tensor, memory: Tensor, lengths: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One decoding step, from K hypotheses' latest tokens [B, K] and cache [B, K, C, state_size] up to `position`.

        Returns logits [B, K, V], the cache's next entry [B, K, state_size], and the last layer's attention [B, K, S].
        """
        (batch, beam), slots, count = ops.shape(tokens), ops.shape(cache)[2], len(self.decoder_layers)
        y = self._embedded(tokens)
        y = self._placed(y * ops.cast(position > 0, y.dtype), position[None])
        filled = ops.pad(bias_for(ops.arange(slots) < position), [[0, 1]])
        pasts = ops.split(ops.cast(ops.reshape(cache, (batch * beam, slots, self.state_size)), y.dtype), count, 2)
        bias, entries = _padding_bias(memory, lengths), []

        def with_own(past: Tensor, project: Any, own: Tensor) -> Tensor:
            entries.append(project(own))
            return ops.concatenate([past, ops.expand_dims(entries[-1], 1)], 1)

        memories = ops.split(ops.cast(memory, y.dtype), count, 2)
        for layer, past, seen in zip(self.decoder_layers, pasts, memories, strict=True):
            y, weights = layer(
                y, filled, bias, keys=functools.partial(with_own, past), memory_keys=lambda *_, x=seen: x
            )
        logits, entry = self.logits(self.decoder_norm(y)), ops.concatenate(entries, 1)
        return *(ops.reshape(x, (batch, beam, x.shape[1])) for x in (logits, entry)), ops.mean(weights, 1)

    def _embedded(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) * self.options.width**0.5
        return x + ops.cast(self.token_bias, x.dtype)

    def _placed(self, x: Tensor, places: Tensor) -> Tensor:
        """Adds position encodings to x [B, T, D], and flattens it to rows."""
        width = self.options.width
        return ops.reshape(x + ops.cast(positions(places, width), x.dtype), (-1, width))


def _by_rows(layer: Any, x: Tensor) -> Tensor:
    return ops.reshape(layer(ops.reshape(x, (-1, x.shape[2]))), (*ops.shape(x)[:2], layer.units))


def _padding_bias(x: Tensor, lengths: Tensor) -> Tensor:
    return ops.expand_dims(bias_for(valid_frames(lengths, ops.shape(x)[1])), (1, 2))
