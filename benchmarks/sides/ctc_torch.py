"""PyTorch's CTC loss and its gradient, from logits."""

import torch
import work


def measure(classes: int) -> tuple[float, torch.Tensor, torch.Tensor]:
    logits, labels = map(torch.from_numpy, work.ctc_batch(classes))
    lengths, counts = (torch.full((len(each),), each.shape[1]) for each in (logits, labels))
    logits = logits.transpose(0, 1).contiguous().requires_grad_()  # time first, as PyTorch expects

    def run() -> tuple[torch.Tensor, torch.Tensor]:
        loss = torch.nn.functional.ctc_loss(logits.log_softmax(-1), labels, lengths, counts, classes - 1, "sum")
        return loss, torch.autograd.grad(loss, logits)[0]

    loss, gradient = run()
    seconds = work.median_seconds(run, work.CTC_REPEATS)
    return seconds, loss.detach(), gradient.norm()


if __name__ == "__main__":
    work.report_losses(measure)
