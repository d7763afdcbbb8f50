"""The same joint network in PyTorch, torchaudio's `rnnt_loss`, and their gradients."""

import torch
import work
from torchaudio.functional import rnnt_loss


def measure(classes: int) -> tuple[float, torch.Tensor, torch.Tensor]:
    labels, *inputs = map(torch.from_numpy, work.transducer_batch(classes))
    encoded, predicted, kernel, bias = (each.requires_grad_() for each in inputs)
    lengths, counts = (torch.full((len(each),), each.shape[1], dtype=torch.int32) for each in (encoded, labels))

    def run() -> tuple[torch.Tensor, tuple[torch.Tensor, ...]]:
        logits = torch.nn.functional.linear((encoded[:, :, None] + predicted[:, None]).relu_(), kernel.T, bias)
        loss = rnnt_loss(logits, labels, lengths, counts, reduction="sum")
        return loss, torch.autograd.grad(loss, inputs)

    loss, gradients = run()
    seconds = work.median_seconds(run, work.TRANSDUCER_REPEATS)
    return seconds, loss.detach(), torch.nn.utils.get_total_norm(gradients)


if __name__ == "__main__":
    work.report_losses(measure)
