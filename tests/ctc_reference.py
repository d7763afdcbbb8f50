"""CTC in float64."""

import numpy as np


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def reference(logits, labels):
    """Loss and gradient by the forward-backward algorithm, in float64."""
    log_probs, blank = log_softmax(logits.astype(np.float64)), logits.shape[1] - 1
    states = np.array([blank, *(each for label in labels for each in (label, blank))])

    def sweep(states, log_probs):
        table = np.full((len(log_probs), len(states)), -np.inf)
        table[0, :2] = log_probs[0, states[:2]]
        for time in range(1, len(log_probs)):
            row = table[time - 1].copy()
            row[1:] = np.logaddexp(row[1:], table[time - 1, :-1])
            row[2:] = np.logaddexp(row[2:], np.where(states[2:] != states[:-2], table[time - 1, :-2], -np.inf))
            table[time] = row + log_probs[time, states]
        return table

    forward, backward = sweep(states, log_probs), sweep(states[::-1], log_probs[::-1])[::-1, ::-1]
    total = np.logaddexp.reduce(forward[-1, -2:])
    occupancy = np.exp(forward + backward - log_probs[:, states] - total)
    return -total, np.exp(log_probs) - occupancy @ np.eye(blank + 1)[states]
