"""A recipe's steps through kasr's `fit`, with its logging callbacks. Arguments: the recipe, and the plan of rounds."""

import json
import os
import sys
import time
from pathlib import Path

import work

import kasr


def main(recipe: Path, plan: Path) -> None:
    rounds = json.loads(plan.read_text())["rounds"]
    job, turns, history = kasr.build(recipe, out=recipe.with_suffix(f".{os.getpid()}")), work.turns(), {}

    import jax
    import keras

    from kasr import callbacks

    model, began = job.model, time.perf_counter()

    def after_step(batch: int, logs: dict[str, float]) -> None:
        history[model.step] = time.perf_counter(), logs
        if model.step == rounds[0]["lead_in"]:
            shapes = model.updater.device_step.shapes.planned
            work.report(compile_seconds=history[min(history)][0] - began, parameters=parameters, shapes=len(shapes))
            next(turns)
        for each in rounds:
            if model.step == each["stop"]:
                timed = [logs for step, (_, logs) in history.items() if step > each["start"]]
                seconds = history[model.step][0] - history[each["start"]][0]
                work.report(
                    seconds=seconds,
                    audio_seconds=sum(logs["audio_seconds"] for logs in timed),
                    waiting_seconds=sum(logs["waiting_seconds"] for logs in timed),
                    loss=timed[-1]["loss"],
                    bytes=(jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 1e6 * work.peak_megabytes()),
                )
                model.stop_training = next(turns, "none left") is not None

    parameters = model.network.parameters
    logging = [each for each in job.callbacks() if each.order == callbacks.Progress.order]
    model.fit(
        **job.fit_args, callbacks=[*logging, keras.callbacks.LambdaCallback(on_train_batch_end=after_step)], verbose=0
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
