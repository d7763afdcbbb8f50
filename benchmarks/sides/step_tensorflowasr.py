"""Conformer-S steps through TensorFlowASR's `fit`, set up as its own training script does."""

import math
import time

import work
from tensorflow_asr import keras, schemas, tf
from tensorflow_asr.models.ctc.conformer import Conformer
from tensorflow_asr.utils import env_util

SUBSAMPLING = {
    "class_name": "tensorflow_asr.models.layers.subsampling>Conv2dSubsampling",
    "config": {"filters": [work.WIDTH] * 2, "strides": [[2, 2]] * 2, "kernels": [[3, 3]] * 2},
}


def main() -> None:
    clips, labels = work.batch()
    lengths, counts = ([each.shape[1]] * work.CLIPS for each in (clips, labels))
    # TensorFlowASR's blank is class 0.
    example = schemas.TrainInput(clips, lengths, labels + 1, counts), schemas.TrainLabel(labels + 1, counts)
    data = tf.data.Dataset.from_tensors(tuple(type(each)(*map(tf.constant, each)) for each in example)).repeat()
    with env_util.setup_strategy(device_type="cpu").scope():
        model = Conformer(
            blank=0,
            vocab_size=work.CLASSES,
            speech_config={"num_feature_bins": work.BANDS},
            encoder_subsampling=SUBSAMPLING,
            encoder_dmodel=work.WIDTH,
            encoder_num_blocks=work.BLOCKS,
            encoder_num_heads=work.HEADS,
            encoder_head_size=work.WIDTH // work.HEADS,
            encoder_kernel_size=work.KERNEL,
            encoder_dropout=work.DROPOUT,
            kernel_regularizer=None,  # AdamW decays the weights, as on kasr's side
        )
        model.make(batch_size=work.CLIPS)
        model.compile(keras.optimizers.AdamW(1e-4), jit_compile=False)
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(time.time()))
        history = model.fit(data, steps_per_epoch=work.WARM_STEPS + work.TIMED_STEPS, callbacks=[clock], verbose=0)
    parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    work.report_steps(ends, parameters, history.history["loss"][-1])


if __name__ == "__main__":
    main()
