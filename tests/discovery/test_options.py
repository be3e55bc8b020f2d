import pytest

from gbd_bench import GbdError, discover


@pytest.mark.parametrize("value", [False, True])
def test_the_former_trust_keyword_is_rejected_with_its_replacement(tmp_path, value):
    with pytest.raises(GbdError, match="validate="):
        discover(tmp_path, out=tmp_path / "out", trust=value)


@pytest.mark.parametrize("flag", ["--trust", "--no-trust"])
def test_the_former_trust_flags_are_rejected(cli, tmp_path, flag):
    assert "No such option" in cli("discover", tmp_path, "--out", tmp_path / "out", flag, code=2).stderr


def test_a_method_that_reads_no_image_is_rejected(run_discovery):
    with pytest.raises(GbdError, match="reads no image"):
        run_discovery(method="constant")
