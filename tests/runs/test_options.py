import pytest

from gbd_bench import GbdError
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.sweeps.plan import parse_plan


def test_an_unknown_option_suggests_settings():
    with pytest.raises(GbdError) as error:
        parse_run_options(lr=0.1)
    assert str(error.value) == "Unknown option `lr`. Pass method settings as `settings={'lr': 0.1}`."


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"image_size": 1}, r"image_size \(--image-size\): "),
        ({"settings": 1}, r"settings \(--set\): "),
        ({"callbacks": [1]}, r"callbacks\.0: "),
    ],
)
def test_an_invalid_option_is_named_with_its_flag_if_it_has_one(options, expected):
    with pytest.raises(GbdError, match=expected):
        parse_run_options(**options)


def test_an_invalid_axis_is_named_with_its_flag():
    with pytest.raises(GbdError, match=r"seeds\.0 \(--seed\): "):
        parse_plan(splits="mll23/normal", seeds=-1)
