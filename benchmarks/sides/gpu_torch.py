"""The steps of gpu_kasr.py, in PyTorch. Arguments: `eager` or `compiled`, and the plan of rounds.

It is given every advantage: its batches wait on the device, padded only to a multiple of 8 frames and with no
augmentation; it has seen each shape before; and the host never waits for a step.
"""

import json
import sys
import time
from pathlib import Path

import torch
import work
from torch import Tensor, nn
from torch.nn import functional
from torch_conformer import HOP, Conformer

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")


def finished() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def matrix_rate() -> float:
    size, kind = (8192, torch.bfloat16) if GPU else (1024, torch.float32)
    matrix = torch.randn(size, size, dtype=kind, device=DEVICE)
    return 2 * size**3 / work.median_seconds(lambda: (matrix @ matrix, finished()), 20)


def batch_of(clips: dict[str, list[int]], classes: int) -> tuple[Tensor, ...]:
    lengths, counts = torch.tensor(clips["samples"]), torch.tensor(clips["labels"])
    samples = 0.1 * torch.randn(len(lengths), -(-int(lengths.max()) // (32 * HOP)) * 32 * HOP, device=DEVICE)
    labels = torch.randint(classes - 1, (len(counts), int(counts.max())), device=DEVICE)
    return samples, lengths.to(DEVICE), labels, -(-lengths // (4 * HOP)), counts


def main(mode: str, plan_file: str) -> None:
    plan = json.loads(Path(plan_file).read_text())
    classes, model = plan["model"]["classes"], Conformer(**plan["model"]).to(DEVICE)
    model.subsampling.to(memory_format=torch.channels_last)
    if mode == "compiled":  # One block at a time, as PyTorch advises for repeated ones.
        torch._inductor.config.layout_optimization = False  # It would compile again for each length.
        for module in (model.subsampling, *model.blocks):
            module.compile(dynamic=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(samples: Tensor, lengths: Tensor, labels: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=GPU):
            logits, _ = model(samples, lengths)
        loss = functional.ctc_loss(logits.float().log_softmax(-1).transpose(0, 1), labels, frames, counts, classes - 1)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        return loss

    rounds = [[batch_of(clips, classes) for clips in each["batches"]] for each in plan["rounds"]]
    resting, began = torch.cuda.memory_allocated() - 4 * sum(x.numel() for x in model.parameters()), finished()
    step(*rounds[0][0])
    compile_seconds = finished() - began
    for batch in (batch for batches in rounds for batch in batches):
        step(*batch)
    torch.cuda.empty_cache()
    work.report(compile_seconds=compile_seconds, parameters=sum(weight.numel() for weight in model.parameters()))
    for _, batches, planned in zip(work.turns(), rounds, plan["rounds"], strict=False):
        for batch in batches[: planned["start"] - planned["lead_in"]]:
            step(*batch)
        began = finished()
        losses = [step(*batch).detach() for batch in batches]
        seconds = finished() - began
        used = torch.cuda.max_memory_allocated() - resting if GPU else 1e6 * work.peak_megabytes()
        rate = matrix_rate()
        torch.cuda.empty_cache()
        work.report(
            seconds=seconds,
            audio_seconds=planned["audio_seconds"],
            loss=losses[-1].item(),
            bytes=used,
            matrix_rate=rate,
            device=torch.cuda.get_device_name() if GPU else "a CPU",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
