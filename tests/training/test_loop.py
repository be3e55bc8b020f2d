import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gbd_bench import Batch, GbdError
from gbd_bench.core.task import Hierarchy
from gbd_bench.features.transforms import load_resized_images, repeat_centre_view
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.resolve import build_run_spec, resolve_run
from gbd_bench.training.checkpoint import read_checkpoint
from gbd_bench.training.learner import Job, Learner
from gbd_bench.training.loop import create_learner, train_jobs
from gbd_bench.training.optimiser import compute_cosine_lr
from gbd_bench.training.randomness import create_generator
from gbd_bench.training.stream import create_sampler
from tests.conftest import GOLDEN
from tests.toy import make_toy_task


@pytest.fixture
def make_job(tiny_backbone, tmp_path):
    def build_job(name="run", settings=None, **options):
        options = {"method": "simgcd", "epochs": 2, "device": "cpu"} | options
        settings = {"batch_size": 8} | (settings or {})
        resolved_run = resolve_run(parse_run_options(backbone=tiny_backbone, settings=settings, **options))
        return Job(resolved_run, tmp_path / name)

    return build_job


def read_losses(job):
    return [entry["total"] for entry in read_checkpoint(job.run_directory).log]


def test_learning_rates_match_the_published_schedule():
    expected = np.load(GOLDEN / "shared.npz")["lr"]
    np.testing.assert_allclose([compute_cosine_lr(0.1, 1e-4, epoch, 200) for epoch in range(len(expected))], expected)


def attach_adapter(block, adapter):
    """Add the output of `adapter`, on the input of the second norm, to the output of a plain timm `block`."""
    norm_inputs = []
    block.norm2.register_forward_pre_hook(lambda _, inputs: norm_inputs.append(inputs[0]))
    block.register_forward_hook(lambda _, __, output: output + adapter(norm_inputs.pop()))


@pytest.mark.parametrize("name", ["simgcd", "seal", "selex", "lagcd", "cms"])
def test_the_optimised_loop_learns_the_same_weights_as_a_plain_loop(make_job, name):
    task = replace(make_toy_task(), hierarchy=Hierarchy(((0, 1),), (2,)))
    overrides = {"lr": 0.02, "min_lr": 1e-4} | ({"adapter.dropout": 0} if name == "lagcd" else {})
    uses_default_recipe = name in ("simgcd", "cms")
    job = make_job(method=name, settings=overrides, recipe="default" if uses_default_recipe else "published")
    resolved_run = job.resolved_run
    settings = resolved_run.training_settings
    initial_learner = create_learner(task, job)
    method = initial_learner.method
    vit = copy.deepcopy(resolved_run.backbone.model)
    modules = list(vit.blocks[resolved_run.first_trainable_block :])
    if name == "lagcd":
        modules = [block.adapter for block in initial_learner.encoder.blocks]
        for block, adapter in zip(vit.blocks, modules, strict=True):
            attach_adapter(block, adapter)
    tail = list(torch.nn.ModuleList(modules).requires_grad_().parameters())
    head = list(method.parameters())
    initial_state = copy.deepcopy(modules[-1].state_dict())
    groups = [
        {"params": [parameter], "lr": rate, "weight_decay": 5e-5 if parameter.ndim > 1 or settings.decay_all else 0.0}
        for parameters, rate in [(tail, 0.002 if uses_default_recipe else 0.02), (head, 0.02)]
        for parameter in parameters
    ]
    sgd = torch.optim.SGD(groups, lr=0.02, momentum=0.9, nesterov=settings.nesterov)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 2, 1e-4)
    images = load_resized_images(task, resolved_run.hardware)
    labels = torch.from_numpy(task.labels)

    def compute_features(rows, draws):
        return vit(resolved_run.backbone.normalise_pixels(images.crop_views(rows, draws, resolved_run.hardware)))

    for epoch in range(2):
        random_views = torch.rand(2, 20, 3, generator=create_generator(0, "embed", epoch))
        views = {"eval": repeat_centre_view(20)[None], "train": random_views}
        ctx = SimpleNamespace(
            epoch=epoch,
            labels=labels,
            embed=lambda view="eval", draw=0, views=views: compute_features(torch.arange(20), views[view][draw]),
            generator=lambda purpose, epoch=epoch: create_generator(0, "method", purpose, epoch),
        )
        torch.no_grad()(method.eval().before_epoch)(ctx)
        for rows, draws in zip(*create_sampler(resolved_run).sample_epoch(labels >= 0, epoch), strict=True):
            view_rows = rows.repeat(2)
            sgd.zero_grad()
            batch = Batch(compute_features(view_rows, draws), labels[view_rows], view_rows, epoch)
            method.train().loss(batch)["total"].backward()
            torch.nn.utils.clip_grad_norm_(tail + head, 1 if uses_default_recipe else 1e30)
            sgd.step()
        torch.no_grad()(method.eval().after_epoch)(ctx)
        schedule.step()

    list(train_jobs(task, [job]))
    trained_learner = create_learner(task, job)
    tolerances = {"atol": 2e-5 if uses_default_recipe else 1e-4, "rtol": 1e-3}
    for block, module in zip(trained_learner.encoder.blocks, modules, strict=True):
        torch.testing.assert_close((block.adapter or block.block).state_dict(), module.state_dict(), **tolerances)
    torch.testing.assert_close(
        dict(trained_learner.method.named_parameters()), dict(method.named_parameters()), **tolerances
    )
    assert not all(
        torch.allclose(value, initial_state[key], **tolerances) for key, value in modules[-1].state_dict().items()
    )


@pytest.mark.parametrize("variant", ["paper", "released"])
def test_scan_weights_change_and_only_trained_tensors_are_stored(make_job, variant):
    task = make_toy_task()
    job = make_job(scan_variant=variant, settings={"scan.slots": 4})
    initial_state = create_learner(task, job).encoder.layer.state_dict()
    list(train_jobs(task, [job]))
    final_state = create_learner(task, job).encoder.layer.state_dict()
    matrices = [name for name, value in initial_state.items() if value.ndim == 2]
    assert len(matrices) >= 4 and not [name for name in matrices if torch.equal(initial_state[name], final_state[name])]
    checkpoint = read_checkpoint(job.run_directory)
    assert "surprise" in checkpoint.log[-1]
    assert not [name for name in checkpoint.tensors if name.startswith(("encoder.norm", "optimiser"))]


@pytest.mark.parametrize(("image_count", "labelled_count"), [(5, 2), (12, 0), (40, 2), (6, 6)])
def test_tiny_datasets_and_batches_without_labels_train(make_job, image_count, labelled_count, device):
    job = make_job(device=device, views=2, scan=True)
    (result,) = train_jobs(make_toy_task(image_count, labelled_count), [job])
    assert np.isfinite(read_losses(job)).all() and len(result.prediction.clusters) == image_count


def test_a_corrupt_checkpoint_is_ignored(make_job, caplog):
    job = make_job()
    list(train_jobs(make_toy_task(), [job]))
    expected = copy.deepcopy(read_checkpoint(job.run_directory))
    path = job.run_directory / "checkpoint.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    list(train_jobs(make_toy_task(), [job]))
    assert "is damaged" in caplog.text
    torch.testing.assert_close(read_checkpoint(job.run_directory).tensors, expected.tensors, atol=0, rtol=0)


def test_the_identity_covers_images_labels_and_settings(make_job):
    def compute_identity(resolved_run, task):
        return build_run_spec(
            parse_run_options(seed=resolved_run.seed), resolved_run.components, task, resolved_run
        ).compute_digest()

    task = make_toy_task()
    resolved_run = make_job().resolved_run
    other_jobs = [
        make_job(seed=1),
        make_job(views=2),
        make_job(epochs=3),
        make_job(precision="bf16"),
        make_job(settings={"lr": 0.2}),
    ]
    tasks = [
        task,
        replace(task, content_hashes=task.content_hashes[::-1]),
        make_toy_task(labelled_count=7),
        replace(task, class_count=5),
    ]
    identities = {compute_identity(job.resolved_run, task) for job in other_jobs}
    identities |= {compute_identity(resolved_run, variant) for variant in tasks}
    assert len(identities) == 9


def test_training_preserves_the_callers_random_state(make_job):
    job = make_job(method="lagcd")
    initial_state = torch.get_rng_state()
    list(train_jobs(make_toy_task(), [job]))
    assert torch.equal(torch.get_rng_state(), initial_state)


def test_divergence_and_out_of_memory_errors_name_the_setting_to_change(make_job, monkeypatch):
    with pytest.raises(GbdError, match="not finite"):
        list(train_jobs(make_toy_task(), [make_job(settings={"lr": 1e30})]))
    monkeypatch.setattr(Learner, "_run_step", lambda *_: torch.empty(2**50))
    with pytest.raises(GbdError, match=r"Out of memory.*batch_size"):
        list(train_jobs(make_toy_task(), [make_job("second")]))


def test_bf16_and_compiled_runs_match_the_float32_run(make_job, device):
    jobs = [
        make_job("fp32", device=device, precision="fp32", epochs=1),
        make_job("bf16", device=device, precision="bf16", epochs=1, scan=True),
        make_job("scan", device=device, precision="fp32", epochs=1, scan=True),
        make_job("compiled", device=device, precision="fp32", epochs=1, compile=True, settings={"blocks": 1}),
    ]
    list(train_jobs(make_toy_task(16), jobs))
    plain, bf16, scan, compiled = map(read_losses, jobs)
    assert compiled == pytest.approx(plain, rel=1e-3)
    assert bf16 == pytest.approx(scan, rel=0.03) and bf16 != scan


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="No CUDA device")
@pytest.mark.parametrize("method", ["simgcd", "legogcd", "gcd", "selex", "lagcd", "cms"])
def test_cuda_graphs_match_eager_steps(make_job, method, monkeypatch):
    options = {"method": method, "device": "cuda", "precision": "fp32", "scan": True, "epochs": 3}
    graphed, eager = (make_job(name, settings={"lr": 0.01}, **options) for name in ("graphed", "eager"))
    list(train_jobs(make_toy_task(32), [graphed]))
    monkeypatch.setattr(Learner, "enable_acceleration", lambda *_: None)
    list(train_jobs(make_toy_task(32), [eager]))
    assert read_losses(graphed) == pytest.approx(read_losses(eager), rel=1e-3)
