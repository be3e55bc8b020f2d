import pytest
import torch
from sklearn.cluster import KMeans
from torch.nn import functional as F

from gbd_bench.clustering import kmeans as kmeans_module
from gbd_bench.clustering.kmeans import SemiSupervisedKMeans, fit_kmeans, rebalance_clusters
from gbd_bench.core.errors import GbdError
from tests.methods.golden import assert_close, is_same_partition, load_golden, make_blobs


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("run", range(3))
@pytest.mark.parametrize("variant", ["gcd", "selex_free", "selex_balanced"])
def test_matches_the_authors(variant, run):
    golden = load_golden("kmeans", f"{variant}{run}")
    points = torch.cat([golden["x_labelled"], golden["x_unlabelled"]])
    labels = F.pad(golden["y_labelled"], (0, len(golden["x_unlabelled"])), value=-1)
    kmeans = SemiSupervisedKMeans(points, labels, int(golden["k"]))
    centres = kmeans.initialise_centres(golden["draws"][None])
    result = kmeans.fit(centres, int(golden["max_iter"]), two_phase=variant != "gcd", balanced="balanced" in variant)
    assert_close(centres[0], golden["init"])
    assert_close(result.clusters, golden["labels"])
    assert_close(result.centres, golden["centres"])
    assert_close(result.inertia, golden["inertia"])


def test_without_labels_it_is_lloyds_algorithm():
    points = torch.randn(300, 5, generator=make_generator()).double()
    result = SemiSupervisedKMeans(points, torch.full((300,), -1), 6).fit(points[None, :6], 200)
    expected = KMeans(6, init=points[:6].numpy(), n_init=1, tol=0).fit(points.numpy())
    assert result.clusters.tolist() == expected.labels_.tolist()
    assert result.inertia == pytest.approx(expected.inertia_)


def test_finds_novel_classes_and_never_moves_a_labelled_point():
    points, classes, labels = make_blobs([200, 80, 30, 12, 6], known=2)
    mislabelled = int((labels == 0).nonzero()[0])
    labels[mislabelled] = classes[mislabelled] = 1
    clusters = fit_kmeans(points, labels, 5, make_generator(), restarts=30).clusters
    assert is_same_partition(clusters, classes)
    assert torch.equal(clusters[classes < 2], classes[classes < 2])


@pytest.mark.parametrize("options", [{}, {"two_phase": True, "balanced": True}])
def test_batched_restarts_equal_sequential_restarts(monkeypatch, options):
    points, _, labels = make_blobs([30] * 7, known=2, spread=0.5)
    batched = fit_kmeans(points.double(), labels, 7, make_generator(), restarts=8, **options)
    monkeypatch.setattr(kmeans_module, "_MAX_BATCH_DISTANCES", 1)
    assert_close(vars(fit_kmeans(points.double(), labels, 7, make_generator(), restarts=8, **options)), vars(batched))


def test_gpu_summation_gives_the_same_clustering(monkeypatch):
    points, _, labels = make_blobs([30] * 7, known=2, spread=0.5)
    expected = fit_kmeans(points.double(), labels, 7, make_generator())
    monkeypatch.setattr(kmeans_module, "_sum_by_sorting", kmeans_module._sum_by_matmul)
    assert_close(vars(fit_kmeans(points.double(), labels, 7, make_generator())), vars(expected))


def test_non_finite_features_are_rejected():
    with pytest.raises(GbdError, match="not finite"):
        fit_kmeans(torch.full((4, 2), torch.nan), torch.tensor([0, -1, -1, -1]), 2, make_generator())


@pytest.mark.parametrize("seed", range(20))
def test_rebalancing_matches_a_loop(seed):
    distances = torch.rand(25, 5, generator=make_generator(seed)) * torch.tensor([1, 2, 4, 4, 30])
    capacity = torch.randint(-3, 9, (5,), generator=make_generator(seed))
    expected = distances.argmin(1).tolist()
    for _ in range(3):
        members = [[i for i in distances[:, k].argsort().tolist() if expected[i] == k] for k in range(5)]
        open_clusters = [k for k in range(5) if len(members[k]) < capacity[k] or len(members[k]) == 1]
        for k in set(range(5)) - set(open_clusters):
            for i in members[k][capacity[k] :] if open_clusters else []:
                expected[i] = open_clusters[distances[i, open_clusters].argmin()]
    assert rebalance_clusters(distances.argmin(1)[None], distances[None], capacity, 3)[0].tolist() == expected


@pytest.mark.parametrize("identical", [False, True])
@pytest.mark.parametrize(
    ("labels", "count"),
    [([0, 1, -1, -1], 2), ([0, 1, -1], 9), ([0, 1, 1], 4), ([-1, -1, -1], 2), ([0, 2, -1, -1], 4), ([-1], 1)],
)
def test_degenerate_problems_stay_finite(labels, count, identical):
    labels = torch.tensor(labels)
    points = torch.ones(len(labels), 3) if identical else torch.randn(len(labels), 3)
    result = fit_kmeans(points, labels, count, make_generator(), two_phase=True, balanced=True)
    assert result.centres.isfinite().all()
    assert result.inertia.isfinite()
    assert set(result.clusters.tolist()) <= set(range(count))
    assert torch.equal(result.clusters[labels >= 0], labels[labels >= 0])
