"""HistoSet-5x14: histopathology patches of five organs, in 14 classes of equal size.

Layout: 14 class directories. Its DOI, file names and checksums are unknown to us, so nothing is pinned, and
the 2,000 images per class are inferred. Keys count a class's files in name order.
Taxonomy: the organ, with siblings in alphabetical order.
Normal: the dataset author's non-tumour classes, which include benign disease of the breast.
Problems: it holds augmented copies, and stain alone reveals which collection a patch came from.
"""

from gbd_bench.datasets.dataset import Dataset, by_position
from gbd_bench.io.remote.hosts import MendeleySearch

DATASET = Dataset(
    name="histoset",
    title="HistoSet-5x14",
    subject="histopathology",
    licence="unknown to us: see the dataset's page",
    citation="Rafi and Bhowmik (2025). HistoSet-5×14: A Collection of Balanced Multi-Organ Histopathology "
    "Datasets. Mendeley Data.",
    host=MendeleySearch("HistoSet", surnames=("Rafi", "Bhowmik")),
    pins=(),
    size=None,
    layout=by_position,
    taxonomy={
        "breast": {"breast_benign": 2000, "breast_malignant": 2000},
        "colon": {"colon_aca": 2000, "colon_n": 2000},
        "lung": {"lung_aca": 2000, "lung_n": 2000, "lung_scc": 2000},
        "oral": {"oral_normal_oral_cavity": 2000, "oral_oscc": 2000},
        "ovarian": {
            "ovarian_clear_cell": 2000,
            "ovarian_endometri": 2000,
            "ovarian_mucinous": 2000,
            "ovarian_non_cancerous": 2000,
            "ovarian_serous": 2000,
        },
    },
    normal=("breast_benign", "colon_n", "lung_n", "oral_normal_oral_cavity", "ovarian_non_cancerous"),
    authors_known={
        "longtail": "breast_benign breast_malignant colon_aca colon_n lung_aca lung_n lung_scc",
        "normal": "breast_benign colon_n lung_n oral_normal_oral_cavity ovarian_non_cancerous",
        "taxonomy": """
            breast_benign colon_aca lung_aca lung_n oral_normal_oral_cavity ovarian_clear_cell
            ovarian_endometri ovarian_mucinous
        """,
    },
)
