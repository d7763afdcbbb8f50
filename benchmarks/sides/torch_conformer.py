"""kasr's Conformer in PyTorch, with masks and relative positions, using PyTorch's native attention and CTC."""

import torch
import work
from torch import Tensor, nn
from torch.nn import functional

HOP, FFT = 160, 512


def valid_frames(lengths: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=lengths.device) < lengths[:, None]


def feed_forward(width: int) -> nn.Module:
    inner = nn.Linear(width, 4 * width), nn.SiLU(), nn.Dropout(work.DROPOUT), nn.Linear(4 * width, width)
    return nn.Sequential(nn.LayerNorm(width), *inner)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.position, self.heads, self.depth = nn.Linear(width, width, bias=False), heads, width // heads
        self.content_bias, self.position_bias = (nn.Parameter(torch.zeros(heads, 1, self.depth)) for _ in range(2))

    def forward(self, x: Tensor, bias: Tensor, positions: Tensor) -> Tensor:
        (clips, count, width), heads, depth = x.shape, self.heads, self.depth
        query, key, value = self.qkv(self.norm(x)).view(clips, count, 3, heads, depth).permute(2, 0, 3, 1, 4)
        distances = self.position(positions).view(-1, heads, depth).permute(1, 2, 0)
        offsets = (((query + self.position_bias.to(query.dtype)) * depth**-0.5) @ distances).flatten(2)
        offsets = offsets[..., count - 1 : count - 1 + count * (2 * count - 1)].view(clips, heads, count, -1)
        mask, inputs = (
            offsets[..., :count] + bias.to(offsets.dtype),
            [query + self.content_bias.to(query.dtype), key, value],
        )
        if x.is_cuda and depth % 8:  # Otherwise PyTorch would not use its fused kernel.
            inputs = [functional.pad(each, (0, -depth % 8)) for each in inputs]
        context = functional.scaled_dot_product_attention(*inputs, mask, scale=depth**-0.5)[..., :depth]
        return self.out(context.transpose(1, 2).reshape(clips, count, width))


class Convolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.depthwise = nn.Conv1d(width, width, work.KERNEL, groups=width, bias=False)
        self.batch_norm = nn.BatchNorm1d(width)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        x = (functional.glu(self.up(self.norm(x))) * valid[..., None]).transpose(1, 2)
        x = self.depthwise(functional.pad(x, ((work.KERNEL - 1) // 2, work.KERNEL // 2)))
        # Picking out the valid frames would make the host wait or break the graph, so the padding counts, as in NeMo.
        if x.is_cuda or torch.compiler.is_compiling():
            return self.down(functional.silu(self.batch_norm(x)).transpose(1, 2))
        x = x.transpose(1, 2)
        normed = x.new_zeros(x.shape)
        normed[valid] = self.batch_norm(x[valid])
        return self.down(functional.silu(normed))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.first, self.attention, self.convolution = feed_forward(width), Attention(width, heads), Convolution(width)
        self.second, self.norm, self.dropout = feed_forward(width), nn.LayerNorm(width), nn.Dropout(work.DROPOUT)

    def forward(self, x: Tensor, valid: Tensor, bias: Tensor, positions: Tensor) -> Tensor:
        x = x.add(self.dropout(self.first(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, bias, positions))
        x = x + self.dropout(self.convolution(x, valid))
        return self.norm(x.add(self.dropout(self.second(x)), alpha=0.5)).to(x.dtype)


class Subsampling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(inputs, width, 3, 2, 1) for inputs in (1, width))
        self.projection, self.dropout = nn.Linear(width * work.BANDS // 4, width), nn.Dropout(work.DROPOUT)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        for convolution in self.convolutions:
            x = convolution(x * valid_frames(lengths, x.shape[2])[:, None, :, None]).relu()
            lengths = (lengths + 1) // 2
        return self.dropout(self.projection(x.permute(0, 2, 3, 1).flatten(2))), lengths


class Conformer(nn.Module):
    def __init__(self, width: int, heads: int, blocks: int, classes: int) -> None:
        super().__init__()
        self.subsampling, self.head = Subsampling(width), nn.Linear(width, classes)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(blocks))
        mels = 1127 * torch.log1p(torch.fft.rfftfreq(FFT, 1 / work.RATE) / 700)
        edges = torch.linspace(0, float(mels[-1]), work.BANDS + 2)
        self.register_buffer("filters", (1 - (mels[:, None] - edges[1:-1]).abs() / edges[1]).relu())
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("rates", 1e4 ** (-torch.arange(0, width, 2) / width))

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(samples.device.type, enabled=False):
            spectrum = torch.stft(samples, FFT, HOP, 400, self.window, return_complex=True)[..., :-1]
            x = (spectrum.abs().square().transpose(1, 2) @ self.filters + 1e-6).log()[:, None]
        x, lengths = self.subsampling(x, -(-lengths // HOP))
        count = x.shape[1]
        valid = valid_frames(lengths, count)
        angles = (count - 1 - torch.arange(2 * count, device=x.device))[:, None] * self.rates
        positions, bias = torch.cat([angles.sin(), angles.cos()], -1), ~valid[:, None, None, :] * -1e4
        for block in self.blocks:
            x = block(x, valid, bias, positions)
        return self.head(x), lengths
