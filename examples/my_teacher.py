"""An EMA teacher: `gbd-bench run SPLIT --method examples/my_teacher.py:MeanTeacher --out DIR`."""

from copy import deepcopy

from gbd_bench import Batch, Context, Problem
from gbd_bench.methods.losses import distillation
from gbd_bench.methods.simgcd import SimGCD, SimGCDSettings


class MeanTeacher(SimGCD):
    """SimGCD that also learns from an exponential moving average (EMA) of itself, and predicts with it."""

    teacher_momentum = 0.9  # The loop averages the encoder. `after_step` averages the head.

    def __init__(self, settings: SimGCDSettings, problem: Problem):
        super().__init__(settings, problem)
        self.slow_head = deepcopy(self.head).requires_grad_(False)

    def loss(self, batch: Batch):
        terms = super().loss(batch)
        teacher_logits = self.slow_head.classify(batch.teacher)
        teacher_loss = distillation(self.classify(batch.features) / 0.1, teacher_logits / 0.05)
        return terms | {"taught": teacher_loss, "total": terms["total"] + 0.5 * teacher_loss}

    def after_step(self):
        self.slow_head.prototypes.lerp_(self.head.prototypes, 1 - self.teacher_momentum)

    def predict(self, ctx: Context):
        return self.slow_head.classify(ctx.embed("teacher")).argmax(1)
