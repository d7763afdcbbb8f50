"""The same Conformer-S in eager PyTorch, with its native attention and CTC: masks, relative positions and all."""

import time

import torch
import work
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, DEPTH, HOP, FFT = work.WIDTH, work.HEADS, work.WIDTH // work.HEADS, 160, 512


def valid_frames(lengths: Tensor, count: int) -> Tensor:
    return torch.arange(count) < lengths[:, None]


def feed_forward() -> nn.Module:
    inner = nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Dropout(work.DROPOUT), nn.Linear(4 * WIDTH, WIDTH)
    return nn.Sequential(nn.LayerNorm(WIDTH), *inner)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.position = nn.Linear(WIDTH, WIDTH, bias=False)
        self.content_bias, self.position_bias = (nn.Parameter(torch.zeros(HEADS, 1, DEPTH)) for _ in range(2))

    def forward(self, x: Tensor, bias: Tensor, positions: Tensor) -> Tensor:
        clips, count, _ = x.shape
        query, key, value = self.qkv(self.norm(x)).view(clips, count, 3, HEADS, DEPTH).permute(2, 0, 3, 1, 4)
        distances = self.position(positions).view(-1, HEADS, DEPTH).permute(1, 2, 0)
        offsets = (((query + self.position_bias) * DEPTH**-0.5) @ distances).flatten(2)
        offsets = offsets[..., count - 1 : count - 1 + count * (2 * count - 1)].view(clips, HEADS, count, -1)
        mask = offsets[..., :count] + bias
        context = functional.scaled_dot_product_attention(query + self.content_bias, key, value, mask)
        return self.out(context.transpose(1, 2).reshape(clips, count, WIDTH))


class Convolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, work.KERNEL, padding="same", groups=WIDTH, bias=False)
        self.batch_norm = nn.BatchNorm1d(WIDTH)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        x = functional.glu(self.up(self.norm(x))) * valid[..., None]
        x = self.depthwise(x.transpose(1, 2)).transpose(1, 2)
        normed = x.new_zeros(x.shape)
        normed[valid] = self.batch_norm(x[valid])
        return self.down(functional.silu(normed))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.attention, self.convolution = feed_forward(), Attention(), Convolution()
        self.second, self.norm, self.dropout = feed_forward(), nn.LayerNorm(WIDTH), nn.Dropout(work.DROPOUT)

    def forward(self, x: Tensor, valid: Tensor, bias: Tensor, positions: Tensor) -> Tensor:
        x = x.add(self.dropout(self.first(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, bias, positions))
        x = x + self.dropout(self.convolution(x, valid))
        return self.norm(x.add(self.dropout(self.second(x)), alpha=0.5))


class Conformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.subsampling = nn.ModuleList(nn.Conv2d(inputs, WIDTH, 3, 2, 1) for inputs in (1, WIDTH))
        self.projection, self.dropout = nn.Linear(WIDTH * work.BANDS // 4, WIDTH), nn.Dropout(work.DROPOUT)
        self.blocks = nn.ModuleList(Block() for _ in range(work.BLOCKS))
        self.head = nn.Linear(WIDTH, work.CLASSES)
        mels = 1127 * torch.log1p(torch.fft.rfftfreq(FFT, 1 / work.RATE) / 700)
        edges = torch.linspace(0, float(mels[-1]), work.BANDS + 2)
        self.filters = (1 - (mels[:, None] - edges[1:-1]).abs() / edges[1]).relu()

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        spectrum = torch.stft(samples, FFT, HOP, 400, torch.hann_window(400), return_complex=True)[..., :-1]
        x = (spectrum.abs().square().transpose(1, 2) @ self.filters + 1e-6).log()[:, None]
        lengths = -(-lengths // HOP)
        for convolution in self.subsampling:
            x = convolution(x * valid_frames(lengths, x.shape[2])[:, None, :, None]).relu()
            lengths = (lengths + 1) // 2
        x = self.dropout(self.projection(x.transpose(1, 2).flatten(2)))
        count = x.shape[1]
        valid = valid_frames(lengths, count)
        angles = (count - 1 - torch.arange(2 * count))[:, None] * 1e4 ** (-torch.arange(0, WIDTH, 2) / WIDTH)
        positions, bias = torch.cat([angles.sin(), angles.cos()], -1), ~valid[:, None, None, :] * -1e4
        for block in self.blocks:
            x = block(x, valid, bias, positions)
        return self.head(x), lengths


def main() -> None:
    clips, labels = map(torch.from_numpy, work.batch())
    lengths, counts = (torch.full((work.CLIPS,), each.shape[1]) for each in (clips, labels))
    model, ends = Conformer(), []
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
