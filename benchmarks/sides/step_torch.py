"""Conformer-S steps in PyTorch, eager unless the argument is `compiled`."""

import sys
import time

import torch
import work
from torch import nn
from torch.nn import functional
from torch_conformer import Conformer


def main() -> None:
    clips, labels = map(torch.from_numpy, work.batch())
    lengths, counts = (torch.full((work.CLIPS,), each.shape[1]) for each in (clips, labels))
    model, ends = Conformer(work.WIDTH, work.HEADS, work.BLOCKS, work.CLASSES), []
    if sys.argv[1:] == ["compiled"]:  # One block at a time, as PyTorch advises for repeated ones.
        for module in (model.subsampling, *model.blocks):
            module.compile()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    for _ in range(work.WARM_STEPS + work.TIMED_STEPS):
        logits, frames = model(clips, lengths)
        loss = functional.ctc_loss(logits.log_softmax(-1).transpose(0, 1), labels, frames, counts, work.CLASSES - 1)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        ends.append(time.time())
    parameters = sum(weight.numel() for weight in model.parameters())
    work.report_steps(ends, parameters, loss.item(), threads=torch.get_num_threads())


if __name__ == "__main__":
    main()
