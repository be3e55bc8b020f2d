"""GastroVision: 8,000 endoscopy frames of the upper and lower gastrointestinal tract, in 27 classes.

Layout: one zip of `Gastrovision/<class>/<name>.jpg`. File names repeat across classes, so a key includes both.
Taxonomy and sibling order: the figure in the dataset's repository.
Normal: the normal findings and the anatomical landmarks. Therapeutic interventions count as not normal.
Problems: one pair of identical files, and near-identical frames under different labels. No patient ids.
"""

from pathlib import Path

from gbd_bench.datasets.dataset import Dataset, by_file_name
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.io.remote.hosts import Osf

DATASET = Dataset(
    name="gastrovision",
    title="GastroVision",
    subject="endoscopy",
    licence="CC BY-NC 4.0 (according to one secondary source)",
    citation="Jha et al. (2023). GastroVision: A Multi-class Endoscopy Image Dataset for Computer Aided "
    "Gastrointestinal Disease Detection. ML4MHD workshop at ICML. doi:10.1007/978-3-031-47679-2_10",
    host=Osf("84e7f"),
    pins=(
        RemoteFile(
            "Gastrovision.zip",
            "https://osf.io/download/gvx3q/",
            1_793_518_442,
            ("sha256:583bb7c35871c7e1414f2357aaaee74a724c41367860177ef63eeec74e011800",),
        ),
    ),
    size=1_793_518_442,
    layout=by_file_name,
    sizes=Path(__file__).with_suffix(".sizes"),  # From the authors' table, whose kB are exact.
    taxonomy={
        "lower_gi/anatomical_landmarks": {
            "cecum": 113,
            "colon_diverticula": 29,
            "ileocecal_valve": 200,
            "retroflex_rectum": 67,
            "small_bowel_terminal_ileum": 846,
        },
        "lower_gi/normal_findings": {"normal_mucosa_and_vascular_pattern_in_the_large_bowel": 1467},
        "lower_gi/pathological_findings": {
            "angiectasia": 17,
            "mucosal_inflammation_large_bowel": 29,
            "colon_polyps": 820,
            "colorectal_cancer": 139,
        },
        "lower_gi/therapeutic_interventions": {
            "dyed_lifted_polyps": 141,
            "dyed_resection_margins": 246,
            "resected_polyps": 92,
            "resection_margins": 25,
        },
        "upper_and_lower_gi/pathological_findings": {"blood_in_lumen": 171, "erythema": 15},
        "upper_and_lower_gi/therapeutic_interventions": {"accessory_tools": 1266},
        "upper_gi/anatomical_landmarks": {
            "gastroesophageal_junction_normal_z_line": 330,
            "duodenal_bulb": 205,
            "pylorus": 393,
        },
        "upper_gi/normal_findings": {"normal_stomach": 969, "normal_esophagus": 140},
        "upper_gi/pathological_findings": {
            "barretts_esophagus": 95,
            "esophagitis": 107,
            "gastric_polyps": 65,
            "ulcer": 6,
            "esophageal_varices": 7,
        },
    },
    normal=("normal_findings", "anatomical_landmarks"),
    authors_known={
        "longtail": """
            accessory_tools blood_in_lumen colon_polyps colorectal_cancer duodenal_bulb dyed_lifted_polyps
            dyed_resection_margins gastroesophageal_junction_normal_z_line ileocecal_valve normal_esophagus
            normal_mucosa_and_vascular_pattern_in_the_large_bowel normal_stomach pylorus
            small_bowel_terminal_ileum
        """,
        "normal": """
            accessory_tools cecum duodenal_bulb gastroesophageal_junction_normal_z_line ileocecal_valve
            normal_esophagus normal_mucosa_and_vascular_pattern_in_the_large_bowel normal_stomach pylorus
            retroflex_rectum small_bowel_terminal_ileum
        """,
        "taxonomy": """
            accessory_tools angiectasia barretts_esophagus blood_in_lumen cecum colon_diverticula
            dyed_lifted_polyps dyed_resection_margins esophagitis gastric_polyps
            gastroesophageal_junction_normal_z_line mucosal_inflammation_large_bowel
            normal_mucosa_and_vascular_pattern_in_the_large_bowel normal_stomach
        """,
    },
)
