"""Draw the labelled images of the known classes, and the test images."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from math import floor

from gbd_bench.core.graph import find_connected_components
from gbd_bench.splits.partition import multiply_exactly, shuffle_by_hash

_MIN_TRAINING_GROUP_COUNT = 2  # Per class: one group to label and one to score, whichever classes are known.


def draw_labelled_ids(
    labels: Mapping[str, str], known: Collection[str], fraction: float, seed: int, links: Iterable[Mapping[str, str]]
) -> set[str]:
    """Return the ids of the labelled subset, and of any novel-class images that `links` connect to them.

    Greedily select groups of linked images in seeded order. A group is selected if it moves `known` classes closer to
    their quotas and leaves every novel class an image. Without links, this selects the first images of each class.
    """
    class_sizes = Counter(labels.values())
    quotas = {name: _compute_quota(class_sizes[name], fraction) for name in known}
    components = find_connected_components(labels, links)
    groups = [components[root_id] for root_id in shuffle_by_hash(components, seed)]
    selected_counts: Counter[str] = Counter()
    selected_ids: set[str] = set()

    def compute_cost(group: list[str]) -> tuple[int, Fraction]:
        """Return the number of novel classes that `group` would empty, and the change in distance from the quotas."""
        counts = Counter(labels[id_] for id_ in group)
        emptied_count = sum(
            name not in quotas and selected_counts[name] + count == class_sizes[name] for name, count in counts.items()
        )
        return emptied_count, _compute_distance_change(counts, selected_counts, quotas, class_sizes)

    def select_group(group: list[str]) -> None:
        selected_ids.update(group)
        selected_counts.update(labels[id_] for id_ in group)

    for group in groups:
        is_needed = any(selected_counts[labels[id_]] < quotas.get(labels[id_], 0) for id_ in group)
        # A single image below its quota always improves the draw, so its cost is not computed.
        if is_needed and (len(group) == 1 or compute_cost(group) < (0, 0)):
            select_group(group)
    for name in sorted(known):
        if not selected_counts[name]:  # A known class needs a labelled image, whatever the cost.
            candidates = (group for group in groups if any(labels[id_] == name for id_ in group))
            select_group(min(candidates, key=compute_cost))
    return selected_ids


def draw_test_ids(
    labels: Mapping[str, str], fraction: float, seed: int, links: Iterable[Mapping[str, str]]
) -> set[str]:
    """Return the ids of the test subset, and of any images with the label "" that `links` connect to them.

    Greedily select groups of linked images in seeded order. A group is selected if it moves the classes closer to
    their quotas and leaves each of them `_MIN_TRAINING_GROUP_COUNT` groups for training.
    """
    class_sizes = Counter(filter(None, labels.values()))
    quotas = {name: _compute_quota(size, fraction) for name, size in class_sizes.items()}
    components = find_connected_components(labels, links)
    training_groups = {  # The class counts of each group that is not selected, by the group's smallest id.
        root_id: Counter(labels[id_] for id_ in components[root_id] if labels[id_])
        for root_id in shuffle_by_hash(components, f"test:{seed}")
    }
    training_group_counts = Counter(name for counts in training_groups.values() for name in counts)
    selected_counts: Counter[str] = Counter()
    selected_ids: set[str] = set()

    def is_selectable(root_id: str) -> bool:
        return all(training_group_counts[name] > _MIN_TRAINING_GROUP_COUNT for name in training_groups[root_id])

    def compute_cost(root_id: str) -> Fraction:
        return _compute_distance_change(training_groups[root_id], selected_counts, quotas, class_sizes)

    def select_group(root_id: str) -> None:
        counts = training_groups.pop(root_id)
        selected_ids.update(components[root_id])
        selected_counts.update(counts)
        training_group_counts.subtract(counts.keys())

    for root_id, counts in list(training_groups.items()):
        is_needed = any(selected_counts[name] < quotas[name] for name in counts)
        if is_needed and is_selectable(root_id) and compute_cost(root_id) < 0:
            select_group(root_id)
    for name in sorted(class_sizes):
        if not selected_counts[name]:  # Exceeding a quota is better than a class without test images.
            root_ids = (root_id for root_id, counts in training_groups.items() if name in counts)
            if candidates := list(filter(is_selectable, root_ids)):
                select_group(min(candidates, key=compute_cost))
    return selected_ids


def _compute_quota(class_size: int, fraction: float) -> int:
    return max(1, floor(multiply_exactly(class_size, fraction)))


def _compute_distance_change(
    added_counts: Counter[str], selected_counts: Counter[str], quotas: Mapping[str, int], class_sizes: Counter[str]
) -> Fraction:
    """Return how `added_counts` change the sum of |selected - quota| / class size over the classes of `quotas`."""
    change = Fraction(0)
    for name in added_counts.keys() & quotas.keys():
        surplus = selected_counts[name] - quotas[name]
        change += Fraction(abs(surplus + added_counts[name]) - abs(surplus), class_sizes[name])
    return change
