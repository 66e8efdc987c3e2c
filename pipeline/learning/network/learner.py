"""One network with its optimisers, and the step that teaches it a batch."""

import torch
from torch import Tensor

from pipeline.learning.network.loss import anatomy_loss, lesion_loss, seam_loss
from pipeline.learning.network.muon import Muon
from pipeline.learning.network.unet import UNet
from pipeline.learning.network.variation import Batch

KERNEL_RATE, OTHER_RATE = 0.012, 0.006
FINE_TUNING_SHARE = 0.5  # of those rates, when starting from a trained network
STEPS_BEFORE_CAPTURE = 3  # cuDNN chooses its kernels, and the optimisers allocate their state


class Learner:
    def __init__(self, start: dict[str, Tensor] | None, device: torch.device) -> None:
        self.network = UNet.with_weights(start) if start else UNet()
        self.network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.device, self.in_bfloat16 = device, _has_bfloat16(device)
        self.rate_share = FINE_TUNING_SHARE if start else 1.0
        kernels = [weights for weights in self.network.parameters() if weights.ndim == 5]
        others = [weights for weights in self.network.parameters() if weights.ndim != 5]
        rates = (torch.zeros((), device=device) for _ in range(2))  # a graph would freeze floats
        self.optimizers = [
            Muon(kernels, next(rates)),
            torch.optim.AdamW(others, next(rates), (0.9, 0.99), fused=True, capturable=True),
        ]

    def state_dict(self) -> list[dict]:
        return [self.network.state_dict(), *(each.state_dict() for each in self.optimizers)]

    def load_state_dict(self, states: list[dict]) -> None:
        self.network.load_state_dict(states[0])
        for optimizer, state in zip(self.optimizers, states[1:], strict=True):
            optimizer.load_state_dict(state)

    def learn(self, batch: Batch, share: float) -> Tensor:
        """One step at this share of the full rates. The loss is NaN if a gradient was."""
        for optimizer, rate in zip(self.optimizers, (KERNEL_RATE, OTHER_RATE), strict=True):
            optimizer.param_groups[0]["lr"].fill_(rate * share * self.rate_share)
        return self._step(batch)

    def _step(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.in_bfloat16, False):
            outputs = self.network(batch.hu, batch.from_carina_mm)
        classes, lesion, seam = (logits.float() for logits in outputs)
        loss = anatomy_loss(classes, batch.tissue) + 1.4 * lesion_loss(lesion, batch.tissue)
        loss = loss + 0.3 * seam_loss(seam, batch.tissue)
        self.network.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), 3.0)
        for optimizer in self.optimizers:
            optimizer.step()
        return loss.detach() + 0 * norm


class CudaLearner(Learner):
    """Replays the step as a CUDA graph: launching its small kernels takes longer than they do.

    Each learner has a stream of its own, so that they overlap. All batches must be of one shape.
    """

    def __init__(self, start: dict[str, Tensor] | None, device: torch.device) -> None:
        super().__init__(start, device)
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.steps = 0

    def _step(self, batch: Batch) -> Tensor:
        if not self.steps:
            self.batch = Batch(*map(torch.empty_like, batch))
        for fixed, given in zip(self.batch, batch, strict=True):
            fixed.copy_(given)
        self.stream.wait_stream(torch.cuda.current_stream())
        if self.steps == STEPS_BEFORE_CAPTURE:
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="relaxed"):
                self.loss = super()._step(self.batch)
        with torch.cuda.stream(self.stream):
            if self.steps < STEPS_BEFORE_CAPTURE:
                self.loss = super()._step(self.batch)
            else:
                self.graph.replay()
        self.steps += 1
        return self.loss


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, it nearly halves the network's time. Emulated, it is far slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
