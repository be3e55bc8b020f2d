from dataclasses import replace

import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.discovery.run import DiscoveryRun
from tests.discovery.helpers import get_cohort_by_path


def test_a_finished_run_reads_its_files(first_run):
    run = DiscoveryRun(first_run.report.parent)
    assert run.is_complete() and run.report_path == first_run.report
    cohorts = get_cohort_by_path(first_run)
    assert run.read_cohorts().to_dict() == run.read_state().get_column("cohort").to_dict() == cohorts
    assert set(run.load_model()[0].cohorts) == set(cohorts.values())
    assert sorted(run.load_index().paths) == sorted(cohorts)


def test_a_directory_without_a_run_has_no_state_model_or_index(tmp_path):
    run = DiscoveryRun(tmp_path)
    assert not run.is_complete() and run.read_state() is None
    (tmp_path / "round.json").write_text("user data")
    assert run.read_state() is None
    for load in (run.load_model, run.load_index):
        with pytest.raises(GbdError, match="finished `discover`"):
            load()


def test_a_previous_state_is_found_in_the_history_from_another_directory(run_discovery, tmp_path):
    run = DiscoveryRun(run_discovery().report.parent)
    state = run.read_state()
    run_discovery(clusters=4)
    assert run.read_state().id != state.id
    other_run = replace(run, directory=tmp_path / "other")
    assert other_run.find_state(state.id, tmp_path) == state

    moved_directory = run.directory.rename(tmp_path / "moved")
    assert other_run.find_state(state.id, tmp_path) is None
    assert other_run.find_state(state.id, moved_directory) == state
    assert other_run.find_state("not an id", moved_directory) is None


@pytest.mark.parametrize("name", ["cohorts.csv", "stand-ins.csv", "geojson/labels.csv"])
def test_locking_rejects_an_input_that_an_output_would_replace(tmp_path, name):
    with pytest.raises(GbdError, match="would be replaced"):
        DiscoveryRun(tmp_path).lock([tmp_path / name])
