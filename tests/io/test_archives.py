import io
import random
import struct
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import inflate64
import libarchive
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gbd_bench import GbdError
from gbd_bench.io import archives
from gbd_bench.io.filesystem import walk_files
from tests.datasets.benchmarks import fakes


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def make_tar(members, mode="w"):
    """`members` maps each name to its content, or to (link type, target)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                info.type, info.linkname = data
                data = b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def extract_files(directory, data):
    (directory / "archive").write_bytes(data)
    try:
        output_directory = archives.extract_archive(directory / "archive", directory / "store")
    except GbdError:
        assert sorted(path.name for path in directory.rglob("*")) == ["archive", "store"]
        raise
    files = {
        path.relative_to(output_directory).as_posix(): path.read_bytes()
        for path in output_directory.rglob("*")
        if path.is_file()
    }
    del files[".seal"], files[".inner.json"]
    return files


def test_nested_archives_become_directories_and_os_metadata_is_skipped(tmp_path):
    nested = make_tar({"./b/2.png": b"two", "./b/._2.png": b"fork"}, "w:gz")
    data = make_zip({"a\\1.png": b"one", "__MACOSX/a/1.png": b"", "x.zip": make_zip({"x.tar.gz": nested})})
    assert extract_files(tmp_path, data) == {"a/1.png": b"one", "x/x/b/2.png": b"two"}


@pytest.mark.parametrize("make_archive", [make_zip, make_tar])
@pytest.mark.parametrize("name", ["../../../out.png", "a/../../out.png", "..\\out.png", "C:\\out.png", "{}/out.png"])
def test_path_traversal_is_rejected(tmp_path, make_archive, name):
    with pytest.raises(GbdError, match="outside its directory"):
        extract_files(tmp_path, make_archive({"valid.png": b"", name.format(tmp_path): b""}))


def test_symbolic_links_are_ignored_and_hard_links_are_copies(tmp_path):
    members = {"up": (tarfile.SYMTYPE, str(tmp_path)), "up/1.png": b"one", "2.png": (tarfile.LNKTYPE, "up/1.png")}
    assert extract_files(tmp_path, make_tar(members)) == {"up/1.png": b"one", "2.png": b"one"}
    assert not (tmp_path / "1.png").exists()


def test_utf8_names_without_the_flag_are_read(tmp_path):
    data = make_zip({"nXXvus/1.png": b"one"}).replace(b"XX", "æ".encode())
    assert extract_files(tmp_path, data) == {"nævus/1.png": b"one"}


@pytest.mark.parametrize("make_archive", [make_zip, lambda members: make_tar(members, "w:gz")])
def test_expansion_is_limited_across_nested_archives(tmp_path, monkeypatch, make_archive):
    monkeypatch.setattr(archives, "MIN_EXTRACTION_LIMIT_BYTES", 1_000_000)
    nested = make_archive({"zeros.png": bytes(600_000)})
    with pytest.raises(GbdError, match="200 times its size"):
        extract_files(tmp_path, make_archive({"a.zip": nested, "b.zip": nested}))


def test_nesting_depth_is_limited(tmp_path):
    data = make_zip({"1.png": b""})
    for _ in range(archives.MAX_NESTING_DEPTH):
        data = make_zip({"in.zip": data})
    with pytest.raises(GbdError, match="archives deep"):
        extract_files(tmp_path, data)


MEMBERS = {"a/1.png": bytes(range(256)) * 2, "a/2.png": b"two"}


@pytest.mark.parametrize(
    "data",
    [
        make_zip(MEMBERS)[:-30],
        make_tar(MEMBERS)[:1024],
        make_tar(MEMBERS)[:800],
        make_tar(MEMBERS, "w:gz")[:-60],
        b"<html>",
    ],
    ids=["zip", "between members", "inside a member", "gzip", "page"],
)
def test_a_truncated_archive_is_rejected(tmp_path, data):
    with pytest.raises(GbdError, match="not a complete"):
        extract_files(tmp_path, data)


def test_duplicate_member_names_are_rejected(tmp_path):
    with pytest.raises(GbdError, match="two members"):
        extract_files(tmp_path, make_zip({"a/1.png": b"one", "a\\1.png": b"other"}))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.sampled_from(
        [make_zip(MEMBERS), make_tar(MEMBERS)[:3072], make_tar(MEMBERS, "w:xz"), make_tar(MEMBERS, "w:bz2")]
    ),
    st.dictionaries(st.integers(0, 3000), st.integers(0, 255), max_size=3),
)
def test_a_corrupt_archive_extracts_or_raises_gbd_error(sample, changes):
    data = bytearray(sample)
    for offset, value in changes.items():
        data[offset % len(data)] = value
    with tempfile.TemporaryDirectory() as directory:
        try:
            assert len(extract_files(Path(directory), bytes(data))) <= 2
        except GbdError as error:
            assert directory in str(error)


LARGE_MEMBERS = {"a/one.bin": random.Random(0).randbytes(40_000) * 3, "b/two.bin": bytes(300_000)}


def make_7z(members):
    with libarchive.file_writer("temporary.7z", "7zip") as archive:
        for name, content in members.items():
            archive.add_file_from_memory(name, len(content), content)
    return Path("temporary.7z").read_bytes()


def make_deflate64_zip(members):
    """Store the compressed members in a zip, and patch their headers to declare Deflate64."""
    compressed = {}
    for name, content in members.items():
        deflater = inflate64.Deflater()
        compressed[name] = deflater.deflate(content) + deflater.flush()
    archive = fakes.make_zip(compressed)
    for name, content in members.items():
        stored, size = compressed[name], len(compressed[name])
        stored_header = struct.pack("<HHHIII", 0, 0, 33, zlib.crc32(stored), size, size)
        archive = archive.replace(
            stored_header, struct.pack("<HHHIII", 9, 0, 33, zlib.crc32(content), size, len(content))
        )
    return archive


@pytest.fixture(
    params=[(".7z", make_7z), (".rar", fakes.make_rar), (".zip", make_deflate64_zip)], ids=["7z", "rar", "deflate64"]
)
def round_trip_archive(request):
    suffix, make_archive = request.param

    def extract(members, corrupt=bytes):
        Path(f"data{suffix}").write_bytes(corrupt(make_archive(members)))
        directory = archives.extract_archive(Path(f"data{suffix}"), Path("store"))
        return {name: Path(file).read_bytes() for name, file in walk_files(directory)}

    return extract


def test_members_round_trip(round_trip_archive):
    assert round_trip_archive(LARGE_MEMBERS) == LARGE_MEMBERS


def test_path_traversal_is_rejected_in_7z_rar_and_deflate64(round_trip_archive):
    with pytest.raises(GbdError, match="points outside"):
        round_trip_archive({"../out.bin": b"x"})
    assert not list(Path().rglob("out.bin"))


def test_a_decompression_bomb_is_rejected(round_trip_archive, monkeypatch):
    monkeypatch.setattr(archives, "MIN_EXTRACTION_LIMIT_BYTES", 1000)
    monkeypatch.setattr(archives, "MAX_EXPANSION_RATIO", 0)
    with pytest.raises(GbdError, match="expands to more"):
        round_trip_archive(LARGE_MEMBERS)


def test_a_corrupt_archive_is_reported_and_leaves_no_files(round_trip_archive):
    with pytest.raises(GbdError, match=r"not a complete|cannot be unpacked"):
        round_trip_archive(LARGE_MEMBERS, lambda data: data[:5000] + data[6000:])
    assert not list(Path("store").iterdir())


def test_an_error_in_a_nested_rar_names_the_nested_archive():
    rar = fakes.make_rar(LARGE_MEMBERS)
    Path("record.zip").write_bytes(fakes.make_zip({"cells.rar": rar[:5000] + rar[6000:]}))
    with pytest.raises(GbdError, match=r"^cells\.rar in record\.zip cannot be unpacked"):
        archives.extract_archive(Path("record.zip"), Path("store"))


def test_remove_unused_directories_ignores_regular_files():
    Path("store/old").mkdir(parents=True)
    Path("store/.DS_Store").touch()
    archives.remove_unused_directories(Path("store"), [], Path("source"))
    assert not Path("store/old").exists()
