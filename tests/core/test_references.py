import pickle

from gbd_bench.core.references import InMemoryReference, NameOrReference
from gbd_bench.core.settings import Settings


class Options(Settings):
    name: NameOrReference
    stored_name: str


def test_options_and_str_preserve_the_target():
    reference = InMemoryReference("array:1", [1])
    options = Options(name=reference, stored_name=reference)
    assert options.name is reference and str(reference) is reference
    assert type(options.stored_name) is str


def test_json_and_pickle_store_only_the_name():
    options = Options(name=InMemoryReference("array:1", lambda: "not picklable"), stored_name="")
    for restored in (Options.model_validate_json(options.model_dump_json()), pickle.loads(pickle.dumps(options))):
        assert restored == options and type(restored.name) is str
