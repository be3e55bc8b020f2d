import gzip
from contextlib import suppress
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard.submission import read_codes


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.text("019\r\n -.x", max_size=40))
def test_read_codes_returns_the_stored_integers_or_raises(text):
    Path("codes").write_bytes(gzip.compress(f"f\n{text}".encode()))
    with suppress(GbdError):
        assert np.array_equal(read_codes(Path("codes"), "f", 3), [int(word) for word in text.split()])
