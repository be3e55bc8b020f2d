import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gbd_bench import GbdError
from gbd_bench.io.tables.features import FeatureMatrix, convert_to_feature_matrix, encode_parquet, read_features

NAMES = ["a/1.png", "b/é.png", "c/3.png"]
VALUES = np.arange(12, dtype=np.float32).reshape(3, 4) / 4
WIDE_FRAME = pd.DataFrame(VALUES).rename(columns=str)


def write_hdf5(path, names):
    with h5py.File(path, "w") as file:
        file["path"], file["features"] = names, VALUES.astype(np.float16)


def write_fixed_size_lists(path):
    lists = pa.FixedSizeListArray.from_arrays(VALUES.reshape(-1), 4)
    pq.write_table(pa.table({"path": pa.array(NAMES).dictionary_encode(), "features": lists}), path, 2)


@pytest.mark.parametrize(
    ("name", "write_file"),
    [
        ("embed.parquet", lambda path: path.write_bytes(encode_parquet(FeatureMatrix(VALUES, "path", NAMES)))),
        ("lists.parquet", pd.DataFrame({"Path": NAMES, "label": 1, "features": VALUES.tolist()}).to_parquet),
        ("index.parquet", WIDE_FRAME.set_index(pd.Index(NAMES, name="path")).to_parquet),
        ("wide.parquet", WIDE_FRAME.assign(path=NAMES, site="x").set_index(pd.Index([7, 2, 4])).to_parquet),
        ("fixed.parquet", write_fixed_size_lists),
        ("plural.npz", lambda path: np.savez(path, paths=NAMES, features=VALUES.astype(float))),
        ("text.h5", lambda path: write_hdf5(path, NAMES)),
        ("bytes.hdf5", lambda path: write_hdf5(path, np.array([name.encode() for name in NAMES]))),
    ],
)
def test_every_file_layout_gives_the_same_matrix(name, write_file, tmp_path):
    write_file(tmp_path / name)
    table = read_features(tmp_path / name)
    assert (table.key, table.names, table.values.tolist()) == ("path", NAMES, VALUES.tolist())


def test_a_dataframe_may_have_its_ids_as_the_index():
    table = convert_to_feature_matrix(pd.DataFrame(VALUES, index=pd.Index([5, 6, 7], name="id")))
    assert (table.key, table.names, table.values.tolist()) == ("id", ["5", "6", "7"], VALUES.tolist())


@pytest.mark.parametrize(
    ("name", "write_file", "cause"),
    [
        ("a.csv", WIDE_FRAME.to_csv, r"\.parquet, \.npz or \.h5"),
        ("a.parquet", WIDE_FRAME.to_csv, "cannot be read"),
        ("a.parquet", WIDE_FRAME.to_parquet, "needs `path` or `id`"),
        ("a.parquet", WIDE_FRAME.assign(path=NAMES, grade=1).to_parquet, "grade may not be features"),
        ("a.parquet", pd.DataFrame({"path": NAMES, "features": "[1, 2]"}).to_parquet, "list of numbers"),
        ("a.parquet", pd.DataFrame({"id": NAMES, "features": [[1], None, [2]]}).to_parquet, "of b/é.png"),
        ("a.npz", lambda path: np.savez(path, path=NAMES[:2], features=VALUES), "2 entries .* but 3"),
        ("a.npz", lambda path: np.savez(path, path=NAMES, vectors=VALUES), "It has: path, vectors"),
        ("a.npz", lambda path: np.savez(path, path=np.array(NAMES, object), features=VALUES), "pickled"),
    ],
)
def test_an_invalid_table_is_rejected_with_the_cause(name, write_file, cause, tmp_path):
    write_file(tmp_path / name)
    with pytest.raises(GbdError, match=cause):
        read_features(tmp_path / name)
