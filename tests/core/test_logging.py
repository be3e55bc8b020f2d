import subprocess
import sys

import pytest

LOG_MESSAGES = """
from gbd_bench.core.logging import logger
logger.info("Reading 100% of [b]a\\x1b[2J.")
logger.warning("Left out 4 files.")
"""


@pytest.mark.parametrize(
    ("setup", "expected_lines"),
    [
        ("", ["Reading 100% of [b]a?[2J.", "Warning: Left out 4 files."]),
        ("logging.getLogger('gbd_bench').setLevel('WARNING')", ["Warning: Left out 4 files."]),
        ("logging.getLogger('gbd_bench').setLevel('ERROR')", []),
        ("logging.basicConfig(format='%(name)s %(levelname)s')", ["gbd_bench INFO", "gbd_bench WARNING"]),
    ],
)
def test_messages_print_by_default_and_an_application_can_silence_or_capture_them(setup, expected_lines):
    command = [sys.executable, "-c", f"import logging\n{setup}{LOG_MESSAGES}"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stderr.splitlines() == expected_lines and not process.stdout
