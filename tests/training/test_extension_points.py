"""Test the extension points besides the loss: optimiser, teacher, patches, prompt, warm start and callbacks."""

import copy
import runpy
from pathlib import Path

import pytest
import torch

from gbd_bench import GbdError, Method, TrainingSettings, load_split, make_split, run, sweep
from gbd_bench.features.probes import PooledProbe
from gbd_bench.features.transforms import load_resized_images, repeat_centre_view
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.resolve import resolve_run
from gbd_bench.runs.restore import RestoredRun, read_embeddings
from gbd_bench.training import compilation
from gbd_bench.training.checkpoint import read_checkpoint
from gbd_bench.training.learner import Job
from gbd_bench.training.loop import create_stream, create_view_source
from tests.toy import make_toy_task

EXAMPLES = Path(__file__).parents[2] / "examples"
PROMPT = f"{EXAMPLES}/my_prompt.py:Overlay"
SMALL_METHOD = f"{EXAMPLES}/my_method.py:SelfTraining"
EXTENSIONS = {
    "optimiser": {"method": f"{EXAMPLES}/my_optimiser.py:AdamSimGCD"},
    "teacher": {"method": f"{EXAMPLES}/my_teacher.py:MeanTeacher", "scan": True},
    "patches": {"method": f"{EXAMPLES}/my_patches.py:BestPatch"},
    "prompt": {"method": SMALL_METHOD, "augment": PROMPT},
}


def with_single_step_epochs(options):
    return options | {"settings": {"batch_size": 32} | options.get("settings", {})}


@pytest.fixture
def run_toy(toy, tiny_backbone, device):
    def run_on_toy_split(out="o", **options):
        options = {"method": SMALL_METHOD, "epochs": 2} | with_single_step_epochs(options)
        return run(toy, out=out, backbone=tiny_backbone, device=device, **options)

    return run_on_toy_split


@pytest.fixture
def make_stream(tiny_backbone, tmp_path):
    """Return a factory of streams with learner run on 20 images, initial_parameters its first epoch."""

    def build_stream(**options):
        task = make_toy_task()
        resolved_run = resolve_run(
            parse_run_options(backbone=tiny_backbone, device="cpu", **with_single_step_epochs(options))
        )
        return create_stream(task, [Job(resolved_run, tmp_path)], lambda: create_view_source(task, [resolved_run]))

    return build_stream


def read_weights(run_directory):
    return read_checkpoint(Path(run_directory)).tensors


def load_centre_crops(stream):
    hardware = stream.trunk.hardware
    return load_resized_images(stream.task, hardware).crop_views(torch.arange(20), repeat_centre_view(20), hardware)


class Recorder(Method):
    settings: TrainingSettings
    reads_patches, teacher_momentum = True, 0.75

    def loss(self, batch):
        self.batch = batch
        return batch.patches[..., 0].mean()

    def predict(self, ctx):
        return ctx.labels


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_an_interrupted_example_resumes_to_the_same_weights(run_toy, extension):
    def interrupt(run_directory, entry):
        raise KeyboardInterrupt

    result = run_toy("uninterrupted", **EXTENSIONS[extension], save_embeddings=True)
    with pytest.raises(KeyboardInterrupt):
        run_toy("resumed", **EXTENSIONS[extension], callbacks=[interrupt])
    assert len(read_checkpoint(Path("resumed")).log) == 1
    assert run_toy("resumed", **EXTENSIONS[extension]).metrics == result.metrics
    torch.testing.assert_close(read_weights("resumed"), read_weights("uninterrupted"), atol=1e-6, rtol=1e-5)

    split = load_split("uninterrupted/split.json")
    restored = RestoredRun(Path("uninterrupted"), result, split, None, trust=True)
    saved = read_embeddings(Path("uninterrupted"), split, split.ids)
    torch.testing.assert_close(restored.embed(restored.load_task(split.ids)), saved, atol=2e-2, rtol=0)


def test_the_methods_optimiser_steps_each_parameter_group_at_its_learning_rate(make_stream):
    """Adam's first step moves every weight by its learning rate, regardless of the gradient."""
    stream = make_stream(**EXTENSIONS["optimiser"], settings={"weight_decay": 0})
    initial_parameters = copy.deepcopy(stream.learners[0].trainable_parameters)
    stream.train_epoch(0, lambda _: None)
    max_changes = {
        name: (value - initial_parameters[name]).abs().max().item()
        for name, value in stream.learners[0].trainable_parameters.items()
    }
    assert max_changes["method.head.prototypes"] == pytest.approx(1e-3, rel=0.01)
    assert max_changes["encoder.blocks.0.block.mlp.fc2.weight"] == pytest.approx(1e-4, rel=0.01)


def test_the_teacher_is_the_moving_average_and_is_passed_to_the_loss(make_stream):
    stream = make_stream(method=Recorder)
    (learner,) = stream.learners
    expected = copy.deepcopy(learner.encoder)
    tokens = stream.trunk.compute_tokens(load_centre_crops(stream), learner.encoder.first_trainable_block)
    learner.start_epoch(stream.create_context(learner, 0))
    for step in range(3):
        learner.train_step(step, tokens, stream.labels, torch.arange(20))
        batch = learner.method.batch
        torch.testing.assert_close((batch.teacher, batch.teacher_patches), expected.extract_tokens(tokens))
        assert batch.patches.requires_grad and not batch.teacher.requires_grad
        for average, parameter in zip(expected.parameters(), learner.encoder.parameters(), strict=True):
            average.data = 0.75 * average.data + 0.25 * parameter.data
    assert not torch.allclose(batch.teacher, batch.features, atol=1e-4)
    torch.testing.assert_close(stream.create_context(learner, 0).embed("teacher"), expected(tokens), atol=1e-2, rtol=0)


def test_patches_match_the_backbones_without_registers(make_stream):
    stream = make_stream(method=Recorder)
    backbone = stream.trunk.backbone
    expected = backbone.model.forward_features(backbone.normalise_pixels(load_centre_crops(stream)))[:, 3:]
    actual = stream.create_context(stream.learners[0], 0).patches(lambda _, patches: patches.flatten(1))
    torch.testing.assert_close(actual, expected.flatten(1), atol=1e-2, rtol=0)


def test_a_prompt_gets_the_gradient_of_the_whole_backbone_and_applies_in_prediction(make_stream):
    stream = make_stream(**EXTENSIONS["prompt"])
    stream.train_epoch(0, lambda _: None)
    encoder = stream.learners[0].encoder
    backbone = stream.trunk.backbone
    pixels = load_centre_crops(stream)
    assert encoder.prompt.pattern.any()
    encoder.prompt.pattern.data.normal_()
    vit = copy.deepcopy(backbone.model)
    vit.blocks[-1] = encoder.blocks[-1].block
    expected = vit(backbone.normalise_pixels(encoder.prompt(pixels)))
    torch.testing.assert_close(stream.create_context(stream.learners[0], 0).embed(), expected, atol=1e-2, rtol=0)
    actual_gradient = torch.autograd.grad(encoder(pixels)[:, 0].sum(), encoder.prompt.pattern)
    expected_gradient = torch.autograd.grad(expected[:, 0].sum(), encoder.prompt.pattern)
    torch.testing.assert_close(actual_gradient, expected_gradient, atol=1e-4, rtol=1e-3)


def test_each_run_of_a_sweep_trains_a_separate_prompt(toy, tiny_backbone, run_toy, device):
    run_toy("single", augment=PROMPT)
    options = with_single_step_epochs({"backbone": tiny_backbone, "augment": PROMPT, "epochs": 2, "device": device})
    sweep_result = sweep([toy], methods=SMALL_METHOD, grid={"balance": [2, 0]}, out="sweep", **options)
    other, same = (read_weights(run_directory)["encoder.prompt.pattern"] for run_directory in sweep_result.results)
    torch.testing.assert_close(same, read_weights("single")["encoder.prompt.pattern"])
    assert not torch.equal(other, same)


@pytest.mark.parametrize(("settings", "last_block"), [({"blocks": 2}, 1), ({"blocks": 0, "adapters": 3}, 2)])
def test_a_warm_start_loads_the_final_weights_of_another_run(run_toy, settings, last_block):
    first = run_toy("first")
    second = run_toy("second", start_from="first", settings=settings | {"lr": 1e-12})
    for name, value in read_weights("first").items():
        torch.testing.assert_close(read_weights("second")[name.replace("blocks.0", f"blocks.{last_block}")], value)
    assert (second.start, second.extra_supervision) == (first.identity, False)
    assert second.metrics == first.metrics


def test_an_incompatible_warm_start_is_rejected_and_one_from_other_labels_is_flagged(run_toy, toy, tiny_backbone):
    run_toy("first", scan=True, settings={"blocks": 2})
    with pytest.raises(GbdError, match=r"cannot load.*blocks.*layer"):
        run_toy(start_from="first")
    with pytest.raises(GbdError, match="another backbone or image size"):
        run_toy(start_from="first", image_size=112)
    with pytest.raises(GbdError, match="holds no result"):
        run_toy(start_from="missing")
    run(make_split("toy", "longtail", seed=1), SMALL_METHOD, out="other", backbone=tiny_backbone, epochs=1)
    assert run_toy(start_from="other").extra_supervision


def test_the_two_stage_example_runs_its_callback_after_each_epoch(toy, tiny_backbone, capsys):
    run_two_stages = runpy.run_path(str(EXAMPLES / "two_stages.py"))["run_two_stages"]
    result = run_two_stages(toy, "o", backbone=tiny_backbone, epochs=1)
    losses = [read_checkpoint(Path("o", name)).log[0]["total"] for name in ("features", "classifier")]
    assert capsys.readouterr().out == "features, epoch 1: {:.3f}\nclassifier, epoch 1: {:.3f}\n".format(*losses)
    assert result.start_from == "GCD"


def test_tensorboard_holds_the_log_of_the_latest_run_in_the_directory(cli, toy, tiny_backbone):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    command = ["run", toy, "--method", SMALL_METHOD, "--backbone", tiny_backbone, "--tensorboard", "--out", "o"]
    cli(*command, "--epochs", 3)
    cli(*command, "--epochs", 2, "--overwrite")
    events = EventAccumulator("o/tensorboard").Reload().Scalars("fit")
    expected = [(entry["epoch"], pytest.approx(entry["fit"])) for entry in read_checkpoint(Path("o")).log]
    assert [(event.step, event.value) for event in events] == expected


def test_without_a_compiler_automatic_compilation_is_skipped_and_an_explicit_request_fails(
    monkeypatch, caplog, tmp_path
):
    from torch._inductor import config

    monkeypatch.setattr(compilation, "_is_compiler_available", compilation._is_compiler_available.__wrapped__)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    with config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)}):
        assert not compilation.should_compile(None, True, torch.device("cpu"))
        with pytest.raises(GbdError, match="Install a compiler"):
            compilation.should_compile(True, False, torch.device("cpu"))
    assert "Nothing can be compiled" in caplog.text


def test_a_method_that_trains_can_probe_the_frozen_backbone(make_stream):
    stream = make_stream(method=Recorder)
    stream.train_epoch(0, lambda _: None)
    backbone = stream.trunk.backbone
    actual = stream.create_context(stream.learners[0], 0).probe(PooledProbe())
    torch.testing.assert_close(
        actual, backbone(backbone.normalise_pixels(load_centre_crops(stream))), atol=1e-2, rtol=0
    )
