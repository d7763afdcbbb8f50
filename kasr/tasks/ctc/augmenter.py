"""The augmentations that run inside the front end."""

from kasr.contracts import Stage, Tensor, TensorAugmentation
from kasr.data.loader import Loader
from kasr.nn import mask_padding
from kasr.nn.front_end import Hook


def augmenter(loader: Loader, draws: Tensor) -> Hook:
    """The front end's hook for a batch, given the random numbers [B, K] that the loader drew for it."""

    def hook(stage: Stage, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        start = 0
        for index, count in loader.draw_counts.items():
            augmentation = loader.recipe.augment[index]
            if isinstance(augmentation, TensorAugmentation) and augmentation.stage == stage:
                x, lengths = augmentation.transform(mask_padding(x, lengths), lengths, draws[:, start : start + count])
            start += count
        return x, lengths

    return hook
