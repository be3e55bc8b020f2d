"""Group items that share an attribute, such as images with the same patient or content hash."""

from collections.abc import Hashable, Iterable, Mapping


def find_connected_components[Item: (str, int)](
    items: Iterable[Item], attributes: Iterable[Mapping[Item, Hashable]]
) -> dict[Item, list[Item]]:
    """Return the components by their smallest item, using union-find with path halving.

    Two items are connected if any mapping in `attributes` gives them the same value.
    """
    parents = {item: item for item in items}

    def find_root(item: Item) -> Item:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for attribute in attributes:
        first_item_by_value: dict[Hashable, Item] = {}
        for item, value in attribute.items():
            if item in parents and first_item_by_value.setdefault(value, item) != item:
                smaller_root, larger_root = sorted((find_root(item), find_root(first_item_by_value[value])))
                parents[larger_root] = smaller_root
    components: dict[Item, list[Item]] = {}
    for item in parents:
        components.setdefault(find_root(item), []).append(item)
    return components
