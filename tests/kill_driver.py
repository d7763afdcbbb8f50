"""Trains a recipe again and again, each time in a process that SIGKILL ends at a random moment, and once to the end.

The processes are forked after the imports, which saves ten seconds each. Every kill is reported on stdout.
"""

import os
import random
import signal
import sys
import threading

import kasr.nn  # isort: skip
import keras
import support  # noqa: F401  (registers the toy model)

import kasr

KILLS = 10
DISK_CALLS = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "open"}


def die(how):
    os.write(1, f"{how}\n".encode())
    os.kill(os.getpid(), signal.SIGKILL)


def train(recipe, chance):
    job, taken = kasr.build(recipe, out="killed"), []
    steps, calls, in_save = 0, 0, False
    if chance:
        steps, calls, in_save = chance.randint(2, 9), chance.randint(1, 40), chance.random() < 0.6

    def count_step(batch, logs):
        taken.append(job.model.step)
        if len(taken) == steps and not in_save:
            threading.Timer(chance.uniform(0, 0.05), die, [f"step {taken[0]}"]).start()

    def count_disk_call(event, arguments):
        nonlocal calls
        if in_save and len(taken) >= steps and event in DISK_CALLS and ".partial" in str(arguments[0]):
            calls -= 1
            if not calls:
                die(f"save {taken[0]}")

    sys.addaudithook(count_disk_call)
    job.fit([keras.callbacks.LambdaCallback(on_train_batch_end=count_step)])


if __name__ == "__main__":
    for attempt in range(KILLS + 1):
        if not (child := os.fork()):
            train(sys.argv[1], random.Random(attempt) if attempt < KILLS else None)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (-signal.SIGKILL if attempt < KILLS else 0), status
