"""Fitting one network, in steps that can be stopped and resumed."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pipeline.learning.network.loss import anatomy_loss, lesion_loss, seam_loss
from pipeline.learning.network.muon import Muon
from pipeline.learning.network.patches import random_patch
from pipeline.learning.network.unet import UNet

KERNEL_RATE, OTHER_RATE = 0.012, 0.006
FINE_TUNING_SHARE = 0.5  # of those rates, when starting from a trained network
WARM_UP_STEPS = 30
DECAY_SHARE = 0.7
SAVE_EVERY_STEPS = 50
# Many small patches learn fastest. Large ones at the end prepare the network for whole scans,
# where it meets less padding. Under 24 slices, oneDNN's gradients in bfloat16 come out wrong.
SMALL_BATCH, LARGE_BATCH = (3, (24, 40, 40)), (2, (32, 48, 56))
LARGE_SHARE = 0.12


class Batches(Dataset):
    """Batch `step` depends on the seed and the step alone, so a resumed run sees the same."""

    def __init__(self, scans: Sequence[Path], steps: int, seed: int) -> None:
        self.scans, self.steps, self.seed = scans, steps, seed

    def __getitem__(self, step: int) -> list[Tensor]:
        rng = np.random.default_rng([self.seed, step])
        count, shape = LARGE_BATCH if step > self.steps * (1 - LARGE_SHARE) else SMALL_BATCH
        patches = [random_patch(rng, self.scans, shape) for _ in range(count)]
        return [torch.from_numpy(np.stack(arrays)) for arrays in zip(*patches, strict=True)]


def fit(
    scans: Sequence[Path],
    checkpoint: Path,
    *,
    steps: int,
    seed: int,
    start: dict[str, Tensor] | None = None,
    progress: Callable[[int, float], None],
) -> UNet:
    """Train to `steps`, on from the checkpoint if there is one. `progress` gets step and loss."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(seed)
    network = UNet()
    if start:
        network.load_state_dict(start)
    network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    kernels = [weights for weights in network.parameters() if weights.ndim == 5]
    others = [weights for weights in network.parameters() if weights.ndim != 5]
    optimizers = [Muon(kernels, KERNEL_RATE), torch.optim.AdamW(others, betas=(0.9, 0.99))]
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimizers]
    done = 0
    if checkpoint.exists():
        done, *states = torch.load(checkpoint, map_location=device, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    in_bfloat16 = _has_bfloat16(device)
    workers = min(torch.get_num_threads(), 12) if device.type == "cuda" else 0
    batches = DataLoader(
        Batches(scans, steps, seed), None, sampler=range(done, steps), num_workers=workers
    )
    for step, batch in enumerate(batches, done + 1):
        share = min(step / WARM_UP_STEPS, 1, (1 - (step - 1) / steps) / DECAY_SHARE)
        hu, tissue, from_carina_mm = (tensor.to(device) for tensor in batch)
        with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
            classes, lesion, seam = (logits.float() for logits in network(hu, from_carina_mm))
        loss = anatomy_loss(classes, tissue) + 1.4 * lesion_loss(lesion, tissue)
        loss = loss + 0.3 * seam_loss(seam, tissue)
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 3.0, error_if_nonfinite=True)
        for optimizer, rate in zip(optimizers, (KERNEL_RATE, OTHER_RATE), strict=True):
            optimizer.param_groups[0]["lr"] = rate * share * (FINE_TUNING_SHARE if start else 1)
            optimizer.step()
        if step % SAVE_EVERY_STEPS == 0 or step == steps:
            partial = checkpoint.with_suffix(".partial")
            torch.save([step, *(part.state_dict() for part in parts)], partial)
            partial.replace(checkpoint)
        progress(step, loss.item())
    return network.cpu().eval()


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, it nearly halves the network's time. Emulated, it is far slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
