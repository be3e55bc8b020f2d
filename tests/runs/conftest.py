from pathlib import Path

import pytest

PLUGINS = """
import torch
from torch import nn
from gbd_bench import Method, Settings, TrainingSettings
from gbd_bench.methods.base import Prediction
from gbd_bench.methods.simgcd import SimGCD

class Untrained(Method):
    def predict(self, ctx): return ctx.embed().argmax(1).numpy()

class NoSettings(Untrained):
    def loss(self, batch): return batch.features.mean()

class NoPredict(Method):
    settings: TrainingSettings
    def loss(self, batch): return batch.features.mean()

class PlainSettings(Untrained):
    settings: dict

class NoTotal(SimGCD):
    def loss(self, batch): return {"loss": batch.features.mean()}

class NoMean(SimGCD):
    def loss(self, batch): return batch.features.sum(1)

class Typo(SimGCD):
    def loss(self, batch): return batch.featrues

class NoReturn(Method):
    def predict(self, ctx): pass

class Column(Method):
    def predict(self, ctx): return Prediction(ctx.labels, {"prediction": ctx.labels})

class Narrow(nn.Module):
    def __init__(self, *width): super().__init__()
    def forward(self, first, *rest): return first[..., :1]

class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
    def forward(self, pixels):
        self.calls += 1
        return pixels / self.calls

class Relabelling(SimGCD):
    def loss(self, batch):
        batch.labels[batch.labels < 0] = 0
        return super().loss(batch) | {"share": 0.5}

class Depth(Settings):
    block: int = 0

class Probing(Method):
    settings: Depth
    def predict(self, ctx):
        def probe(vit, pixels): return pixels.new_full((len(pixels), 1), self.settings.block)
        probe.key = "mine"
        return ctx.probe(probe)[:, 0].long()

class Teacher(SimGCD):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.age = nn.Parameter(torch.zeros(()), requires_grad=False)
    def after_epoch(self, ctx): self.age += 1
    def predict(self, ctx): return 0 * ctx.labels + self.age.long()
"""


@pytest.fixture
def run_cli(toy, tiny_backbone, cli):
    """Execute `gbd-bench run` with `flags`, `--out o` and the plug-ins above in `mine.py`."""
    Path("mine.py").write_text(PLUGINS)

    def run_with_flags(flags, code=0):
        return cli("run", toy, "--backbone", tiny_backbone, "--out", "o", *flags.split(), code=code)

    return run_with_flags
