import pytest
import torch

from gbd_bench.training.sampler import Sampler


@pytest.mark.parametrize(("kind", "labelled_fraction"), [("half", 1 / 2), ("selex", 4 / 7)])
def test_the_sampler_draws_the_published_fraction_of_labelled_images(kind, labelled_fraction):
    labelled_mask = torch.arange(20_000) < 5000
    rows, draws = Sampler(0, 128, kind).sample_epoch(labelled_mask, 0)
    assert rows.shape == (156, 128) and draws.shape == (156, 256, 3)
    assert labelled_mask[rows].double().mean() == pytest.approx(labelled_fraction, abs=0.01)
    assert not torch.equal(rows, Sampler(0, 128, kind).sample_epoch(labelled_mask, 1)[0])


@pytest.mark.parametrize(
    ("image_count", "step_count", "batch_size"),
    [(20, 8, 20), (100, 8, 32), (240, 8, 32), (300, 9, 32), (1000, 16, 62), (2048, 16, 128), (40_000, 312, 128)],
)
def test_a_small_dataset_gets_small_batches_and_a_minimum_step_count(image_count, step_count, batch_size):
    rows, _ = Sampler(0, "auto", "half").sample_epoch(torch.arange(image_count) < 5, 0)
    assert rows.shape == (step_count, batch_size)
