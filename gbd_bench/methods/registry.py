"""The names of the built-in methods. Listing them imports no torch."""

from importlib.metadata import entry_points

_BUILT_IN = {
    "constant": ("Constant", "One cluster for everything: the floor"),
    "known_only": ("KnownOnly", "A linear classifier of the known classes: the score of discovering nothing"),
    "kmeans": ("KMeans", "Semi-supervised k-means on frozen features"),
    "gcd": ("GCD", "Contrastive training, then semi-supervised k-means"),
    "simgcd": ("SimGCD", "A classifier trained by self-distillation"),
    "legogcd": ("LegoGCD", "SimGCD with two terms against forgetting the known classes"),
    "selex": ("SelEx", "Contrastive training on a hierarchy of pseudo-labels"),
    "seal": ("SEAL", "SimGCD at every level of the taxonomy (extra supervision)"),
    "lagcd": ("LAGCD", "SimGCD with linear adapters and distribution alignment"),
    "cms": ("CMS", "Contrastive training with mean shift, then agglomerative clustering"),
    "scout": ("Scout", "Clusters of free size on the frozen backbone; the default"),
}
METHODS = {name: f"gbd_bench.methods.{name}:{class_name}" for name, (class_name, _) in _BUILT_IN.items()}
TITLES = {name: class_name for name, (class_name, _) in _BUILT_IN.items()} | {"known_only": "Known only"}


def list_methods() -> dict[str, str]:
    """Return every method's name with a one-line summary, including installed plug-ins."""
    plugins = {point.name: f"Plug-in ({point.value})" for point in entry_points(group="gbd_bench.methods")}
    return {name: summary for name, (_, summary) in _BUILT_IN.items()} | plugins
