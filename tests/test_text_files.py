import pytest

from jaxgp.base.errors import InputError
from jaxgp.io.text_file import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["¬a", "# a·b\n.i 2\n", "Tür,€\n0,1\n", "ÄÖÜ", "plain", ""])
def test_decodes_common_encodings(tmp_path, text, encoding):
    path = tmp_path / "file"
    path.write_bytes(text.encode(encoding))
    assert read_text(path, 100) == text


@pytest.mark.parametrize("text", ["a,b,a⊕b\n0,0,0\n", "0,0\n" * 100_000 + "門"], ids=len)
def test_utf_8_is_never_misdetected(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    assert read_text(tmp_path / "file", 10**6) == text


def test_line_endings_are_normalised_to_lf(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"a\r\nb\rc\n")
    assert read_text(path, 100) == "a\nb\nc\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"PK\3\4\0\0", "not a text file"), (b"\x81\x8d", "not a text file"), (b"a" * 11, "limit")],
)
def test_rejects_binary_and_oversized_files(tmp_path, data, message):
    path = tmp_path / "file"
    path.write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(path, 10)
