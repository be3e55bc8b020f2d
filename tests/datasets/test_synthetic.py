import csv

from gbd_bench.datasets.synthetic import CELL_TYPES, compute_class_sizes, generate_dataset


def read_images(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.jpg")}


def test_images_depend_only_on_the_seed(tmp_path):
    first, repeated, other = (
        read_images(generate_dataset(tmp_path / name, size=16, seed=seed)[0])
        for name, seed in [("first", 0), ("repeated", 0), ("other", 1)]
    )
    assert first == repeated
    assert len(set(first.values()) | set(other.values())) == 2 * len(first)


def test_the_class_table_matches_the_directories(tmp_path):
    images, classes = generate_dataset(tmp_path, size=30)
    rows = list(csv.DictReader(classes.read_text().splitlines()))
    assert [len(list((images / row["class"]).iterdir())) for row in rows] == compute_class_sizes(30)
    assert {row["normal"] for row in rows} == {"0", "1"}
    assert 1 < len({row["parent"] for row in rows}) < len(CELL_TYPES)


def test_class_sizes_are_long_tailed_and_sum_to_the_total():
    sizes = compute_class_sizes(1000)
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > 5 * sizes[-1]
    assert abs(sum(sizes) - 1000) <= len(sizes) / 2
