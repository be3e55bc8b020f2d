"""MLL23: 41,621 single cells from peripheral blood smears, in 18 classes.

Layout: one zip per class, of `<class>/<class>_NNNN.TIF` at 288 x 288. The list of names is not published, so
keys count a class's files in name order. The total of 41,906 that is also quoted is an older one.
Taxonomy: the prose of the data descriptor, with siblings in alphabetical order.
Normal: the dataset has no such label. The mature cells are a model-labelled reading of its description.
Problems: the largest class is 261 times the smallest. No patient ids.
"""

from gbd_bench.datasets.dataset import Dataset, by_position
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.io.remote.hosts import Zenodo

_HOST = Zenodo(14277609)
_MD5 = {
    "basophil.zip": "7bb731078be264c977fa72230c49c25c",
    "eosinophil.zip": "1d8a11afcf90a618c80b41510620f0f7",
    "hairy_cell.zip": "0ef69f54b296ae09b42bef4a5e8e74d5",
    "lymphocyte.zip": "3dc47820ee9805cfa6a20acc3436e282",
    "lymphocyte_large_granular.zip": "e4ce87d300fa95b47e0e3d224fe55107",
    "lymphocyte_neoplastic.zip": "c479f033de12ec2ad7e7335b2b2085c2",
    "lymphocyte_reactive.zip": "ef3daecf3e8cba5b2110ea3fbf4e8870",
    "metamyelocyte.zip": "92f7f022370754abce0eb2bcdacc196d",
    "monocyte.zip": "ec8a85d1d06889a00e9edb7f3bdde365",
    "myeloblast.zip": "8cfc239610093f92d374831549895b04",
    "myelocyte.zip": "92e5f6dac522c3deabd55f8be5f634c4",
    "neutrophil_band.zip": "c8d94d9bbc4eb2d05ea5ea949680a41f",
    "neutrophil_segmented.zip": "0962400d8fe56484d6b4f233b1532af2",
    "normoblast.zip": "1ab785e0c9b7529e995551f37dd2dab5",
    "plasma_cell.zip": "00ef51b611352ea25e5f6cb9bc538019",
    "promyelocyte.zip": "b8d985eaed723e8c5f484d3f7ad3d134",
    "promyelocyte_atypical.zip": "7b1ca8c1fbb13e67ee1f246dd3dc9538",
    "smudge_cell.zip": "4642b73dd940cb69f7f0b3991756cba2",
}

DATASET = Dataset(
    name="mll23",
    title="MLL23",
    subject="blood cells",
    licence="CC BY 4.0",
    citation="Shetab Boushehri et al. (2025). A large expert-annotated single-cell peripheral blood dataset "
    "for hematological disease diagnostics. Scientific Data 12, 1773. doi:10.1038/s41597-025-06223-x",
    host=_HOST,
    pins=tuple(RemoteFile(name, _HOST.get_file_url(name), checksums=(f"md5:{md5}",)) for name, md5 in _MD5.items()),
    size=9_700_000_000,
    layout=by_position,
    taxonomy={
        "erythroid/normoblasts": {"normoblast": 2071},
        "lymphoid/atypical": {
            "hairy_cell": 3265,
            "lymphocyte_large_granular": 1849,
            "lymphocyte_neoplastic": 180,
            "lymphocyte_reactive": 33,
            "plasma_cell": 1658,
        },
        "lymphoid/mature": {"lymphocyte": 5532},
        "lymphoid/smudge": {"smudge_cell": 988},
        "myeloid/immature": {
            "metamyelocyte": 483,
            "myeloblast": 8606,
            "myelocyte": 747,
            "promyelocyte": 745,
            "promyelocyte_atypical": 2033,
        },
        "myeloid/mature": {
            "basophil": 616,
            "eosinophil": 2448,
            "monocyte": 2510,
            "neutrophil_band": 687,
            "neutrophil_segmented": 7170,
        },
    },
    normal=("mature",),
    authors_known={
        "longtail": """
            eosinophil hairy_cell lymphocyte lymphocyte_large_granular monocyte myeloblast
            neutrophil_segmented normoblast promyelocyte_atypical
        """,
        "normal": """
            basophil eosinophil lymphocyte lymphocyte_large_granular metamyelocyte monocyte myeloblast
            myelocyte neutrophil_band neutrophil_segmented normoblast plasma_cell promyelocyte
        """,
        "taxonomy": """
            basophil eosinophil hairy_cell lymphocyte lymphocyte_large_granular lymphocyte_neoplastic
            metamyelocyte monocyte myeloblast normoblast
        """,
    },
)
