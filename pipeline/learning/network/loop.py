"""Fitting a network for each fold, side by side, in steps that can be stopped and resumed."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from pipeline.learning.network.batches import Folds, fresh_batches, pooled_batches
from pipeline.learning.network.learner import CudaLearner, Learner
from pipeline.learning.network.unet import UNet

WARM_UP_STEPS = 30
DECAY_SHARE = 0.7
SAVE_EVERY_STEPS = {"cpu": 20, "cuda": 1000}


def fit(
    folds: Folds,
    starts: Sequence[dict[str, Tensor] | None],
    checkpoint: Path,
    *,
    steps: int,
    seed: int,
    progress: Callable[[int, float], None],
) -> list[UNet]:
    """Train to `steps`, on from the checkpoint if there is one. `progress` gets step and loss."""
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(seed)
    learners = [(CudaLearner if on_gpu else Learner)(start, device) for start in starts]
    done = 0
    if checkpoint.exists():
        done, *states = torch.load(checkpoint, map_location=device, weights_only=True)
        for learner, state in zip(learners, states, strict=True):
            learner.load_state_dict(state)

    left = range(done, steps)
    source = (
        pooled_batches(folds, left, seed, device) if on_gpu else fresh_batches(folds, left, seed)
    )
    batches = next(source, [])
    for step in range(done + 1, steps + 1):
        share = min(step / WARM_UP_STEPS, 1, (1 - (step - 1) / steps) / DECAY_SHARE)
        losses = [each.learn(batch, share) for each, batch in zip(learners, batches, strict=True)]
        batches = next(source, [])  # while a GPU is busy with the step
        torch.get_device_module(device).synchronize()
        loss = torch.stack(losses).mean()
        if not loss.isfinite():
            raise FloatingPointError(f"The gradient of step {step} is not finite.")
        if step % SAVE_EVERY_STEPS[device.type] == 0 or step == steps:
            partial = checkpoint.with_suffix(".partial")
            torch.save([step, *(learner.state_dict() for learner in learners)], partial)
            partial.replace(checkpoint)
        progress(step, loss.item())
    return [learner.network.cpu().eval() for learner in learners]
