def get_expected_labels(lab, split=None):
    rows = zip(lab.images["id"], lab.images["class"], strict=True)
    return {id_: name if split is None or id_ in split.labelled_ids else "" for id_, name in rows}


def get_labels(dataset):
    names = [*dataset.features["label"].names, ""]
    return {id_: names[label] for id_, label in zip(dataset["id"], dataset["label"], strict=True)}
