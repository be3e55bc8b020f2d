import pytest
import torch

from gbd_bench.features.trunk import apply_in_chunks


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("image_count", [1, 3, 11])
def test_a_padded_chunk_has_the_memory_layout_of_a_full_one(memory_format, image_count):
    images = torch.rand(image_count, 3, 4, 4).contiguous(memory_format=memory_format)
    strides = set()

    def record_strides(chunk):
        strides.add(chunk.stride())
        return chunk

    assert torch.equal(apply_in_chunks(record_strides, images, 8), images)
    assert strides == {torch.empty(8, 3, 4, 4, memory_format=memory_format).stride()}
