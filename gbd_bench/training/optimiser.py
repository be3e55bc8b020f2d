"""Update parameters, by the method's optimiser with a cosine schedule and clipping, or as a moving average."""

import io
import math
from typing import Any

import torch
from torch import Tensor, nn

from gbd_bench.core.errors import GbdError
from gbd_bench.methods.base import Method, TrainingSettings


def compute_cosine_lr(initial_lr: float, final_lr: float, epoch: int, epoch_count: int) -> float:
    """Return the learning rate of `epoch` under cosine annealing (Loshchilov and Hutter, 2017)."""
    return final_lr + (initial_lr - final_lr) * (1 + math.cos(math.pi * epoch / epoch_count)) / 2


class Optimiser:
    """Updates the named `parameters`. Those under `encoder.blocks` use the backbone's learning rate."""

    def __init__(self, parameters: dict[str, nn.Parameter], method: Method, settings: TrainingSettings) -> None:
        self.settings, self.parameters = settings, list(parameters.values())
        rates = {"backbone": settings.backbone_lr or settings.lr * settings.backbone_share, "head": settings.lr}
        groups: dict[tuple[str, float], dict[str, Any]] = {}
        for name, parameter in parameters.items():
            group_name = "backbone" if name.startswith("encoder.blocks.") else "head"
            decay = settings.weight_decay if settings.decay_all or parameter.ndim > 1 else 0.0
            new_group = {"name": group_name, "params": [], "lr": rates[group_name], "weight_decay": decay}
            groups.setdefault((group_name, decay), new_group)["params"].append(parameter)
        self._optimiser = method.optimiser(list(groups.values()))
        if not isinstance(self._optimiser, torch.optim.Optimizer):
            raise GbdError("`optimiser` must return a torch optimiser, such as torch.optim.AdamW(groups).")
        self._initial_lrs = [float(group["lr"]) for group in self._optimiser.param_groups]

    def update_learning_rates(self, epoch: int, epoch_count: int) -> None:
        for group, initial_lr in zip(self._optimiser.param_groups, self._initial_lrs, strict=True):
            group["lr"] = compute_cosine_lr(initial_lr, min(initial_lr, self.settings.min_lr), epoch, epoch_count)

    def minimise_loss(self, loss: Tensor) -> None:
        loss.backward()
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=True)
        self._optimiser.step()
        for parameter in self.parameters:
            parameter.grad = None

    def count_state_bytes(self) -> int:
        values = (value for state in self._optimiser.state.values() for value in state.values())
        return sum(value.nbytes for value in values if isinstance(value, Tensor))

    def serialise_state(self) -> Tensor:
        """Return the optimiser's state as a uint8 tensor, for a checkpoint."""
        torch.save(self._optimiser.state_dict(), buffer := io.BytesIO())
        return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)

    def load_state(self, state: Tensor) -> None:
        self._optimiser.load_state_dict(torch.load(io.BytesIO(state.numpy().data), "cpu", weights_only=True))


@torch.no_grad()
def update_ema(teacher: nn.Module, student: nn.Module, momentum: float) -> None:
    """Update `teacher` as the exponential moving average of the trainable parameters of `student`, and copy buffers."""
    for average, parameter in zip(teacher.parameters(), student.parameters(), strict=True):
        if parameter.requires_grad:
            average.lerp_(parameter, 1 - momentum)
    for teacher_buffer, student_buffer in zip(teacher.buffers(), student.buffers(), strict=True):
        teacher_buffer.copy_(student_buffer)
