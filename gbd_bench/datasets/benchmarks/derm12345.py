"""DERM12345: 12,345 dermoscopic images of skin lesions from 1,627 patients, in 40 classes.

Layout: three zips of `<label>/DERM_nnnnnn.jpg`, and two tables that give each image's label and patient.
The copy at the ISIC Archive has other names and other pixels, and is not this dataset's source.
Taxonomy and sibling order: the dataset's README.
Normal: every image shows a lesion. Treating benign as normal is a model-labelled reading of its description.
Problems: most images share their patient with another, and `jd` alone is 42.7% of the set.
"""

import re
from collections.abc import Iterator

from gbd_bench.datasets.dataset import Dataset, ImageFile
from gbd_bench.datasets.manifest_builder import ImageEntry
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.io.remote.hosts import Dataverse
from gbd_bench.io.tables.reader import read_table

_TABLE_NAME = re.compile(r"derm12345_metadata[^/\\]*\.(csv|tab|tsv)$", re.IGNORECASE)


def _assign_keys(images: list[ImageFile], other_files: list[str]) -> Iterator[ImageEntry]:
    """Take the label and patient from the tables. An image without a row takes the label of its directory."""
    annotations: dict[str, tuple[str, str]] = {}
    for path in filter(_TABLE_NAME.search, other_files):
        table = read_table(path, required=["image_id", "label", "patient_id"])
        annotations |= {row.image_id: (row.label, row.patient_id) for row in table.itertuples()}
    for image in images:
        yield ImageEntry(image.stem, image.file, *annotations.get(image.stem, (image.label, "")))


DATASET = Dataset(
    name="derm12345",
    title="DERM12345",
    subject="dermoscopy",
    licence="CC BY 4.0",
    citation="Yilmaz et al. (2024). DERM12345: A Large, Multisource Dermatoscopic Skin Lesion Dataset with "
    "40 Subclasses. Scientific Data 11, 1302. doi:10.1038/s41597-024-04104-3",
    host=Dataverse("10.7910/DVN/DAXZ7P"),
    pins=(
        RemoteFile("derm12345_train_part_1.zip", checksums=("md5:22678b59d31da37883159ab5e42679ac",)),
        RemoteFile("derm12345_train_part_2.zip", checksums=("md5:83c043205737fc03f889ba3e65ea835f",)),
        RemoteFile("derm12345_test.zip", checksums=("md5:eaf822e5a3951875b7466047426b2358",)),
        RemoteFile("derm12345_metadata_train.csv"),
        RemoteFile("derm12345_metadata_test.csv"),
    ),
    size=6_600_000_000,
    layout=_assign_keys,
    taxonomy={
        "melanocytic_benign/banal_compound": {"acb": 37, "ccb": 418, "mcb": 123, "cb": 722},
        "melanocytic_benign/banal_dermal": {"bdb": 163, "db": 560},
        "melanocytic_benign/banal_junctional": {"ajb": 426, "cjb": 143, "jb": 1223},
        "melanocytic_benign/dysplastic_compound": {"acd": 9, "ccd": 32, "cd": 498},
        "melanocytic_benign/dysplastic_junctional": {"ajd": 288, "srjd": 19, "jd": 5275},
        "melanocytic_benign/dysplastic_recurrent": {"rd": 16},
        "melanocytic_benign/lentigo": {"isl": 6, "ls": 25, "sl": 60},
        "melanocytic_malignant/melanoma": {"anm": 76, "alm": 60, "lm": 86, "lmm": 25, "mel": 153},
        "nonmelanocytic_benign/fibro_histiocytic": {"df": 180},
        "nonmelanocytic_benign/keratinocytic": {"sk": 607, "lk": 8},
        "nonmelanocytic_benign/vascular": {"angk": 39, "ha": 166, "la": 56, "pg": 7, "sa": 14},
        "nonmelanocytic_indeterminate/keratinocytic": {"ak": 58},
        "nonmelanocytic_malignant/fibro_histiocytic": {"dfsp": 4},
        "nonmelanocytic_malignant/keratinocytic": {"bcc": 423, "bd": 37, "ch": 12, "mpd": 9, "scc": 266},
        "nonmelanocytic_malignant/vascular": {"ks": 16},
    },
    titles={
        "acb": "Acral compound banal",
        "acd": "Acral compound dysplastic",
        "ajb": "Acral junctional banal",
        "ajd": "Acral junctional dysplastic",
        "ak": "Actinic keratosis",
        "alm": "Acral lentiginous melanoma",
        "angk": "Angiokeratoma",
        "anm": "Acral nodular melanoma",
        "bcc": "Basal cell carcinoma",
        "bd": "Bowen disease",
        "bdb": "Blue dermal banal",
        "cb": "Compound banal",
        "ccb": "Congenital compound banal",
        "ccd": "Congenital compound dysplastic",
        "cd": "Compound dysplastic",
        "ch": "Cutaneous horn",
        "cjb": "Congenital junctional banal",
        "db": "Dermal banal",
        "df": "Dermatofibroma",
        "dfsp": "Dermatofibrosarcoma protuberans",
        "ha": "Hemangioma",
        "isl": "Ink spot lentigo",
        "jb": "Junctional banal",
        "jd": "Junctional dysplastic",
        "ks": "Kaposi sarcoma",
        "la": "Lymphangioma",
        "lk": "Lichenoid keratosis",
        "lm": "Lentigo maligna",
        "lmm": "Lentigo maligna melanoma",
        "ls": "Lentigo simplex",
        "mcb": "Miescher compound banal",
        "mel": "Malignant melanoma",
        "mpd": "Mammary Paget disease",
        "pg": "Pyogenic granuloma",
        "rd": "Recurrent dysplastic",
        "sa": "Spider angioma",
        "scc": "Squamous cell carcinoma",
        "sk": "Seborrheic keratosis",
        "sl": "Solar lentigo",
        "srjd": "Spitz/Reed junctional dysplastic",
    },
    normal=("melanocytic_benign", "nonmelanocytic_benign"),
    authors_known={
        "longtail": "ajb ajd anm bcc bdb cb ccb cd cjb db df ha jb jd lm mcb mel scc sk sl",
        "normal": "ajb ajd ak alm anm bcc cb ccb cjb db df ha jb jd lm mcb mel scc sk sl",
        "taxonomy": """
            acb acd ajd ak alm angk anm bcc bd bdb ccb ccd ch cjb df dfsp ha isl ks la lm ls rd sk srjd
        """,
    },
)
