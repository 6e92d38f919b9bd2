import pytest

from d3st_jax import files
from d3st_jax.errors import InputError


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \r\n", "is empty"),
        (b"[1, 2", "cut off"),
        (b"[1,\n2,\nx]", "line 3"),
        (b'{"a": 1}', "Expected `array`"),
        (b"[" * 200000, "nested past the limit"),
        ("[1]".encode("utf-16"), "not UTF-8"),
    ],
    ids=range(6),
)
def test_bad_json_is_named_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        files.read_json(tmp_path / "a.json", list)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="2 GiB"):
        files.read_json(tmp_path / "a.json", list)


def test_lines_as_saved_on_windows(tmp_path):
    (tmp_path / "a.jsonl").write_bytes('\ufeff"a\u2028b"\r\n\r\n"c"'.encode())
    read = [
        (place[-6:], value) for place, value in files.read_json_lines(tmp_path / "a.jsonl", str)
    ]
    assert read == [("line 1", "a\u2028b"), ("line 3", "c")]


def test_a_failed_write_leaves_what_was_there(tmp_path):
    files.write_json_lines(tmp_path / "a.jsonl", [1])
    with pytest.raises(ZeroDivisionError):
        files.write_json_lines(tmp_path / "a.jsonl", (1 / n for n in (1, 0)))
    with pytest.raises(ZeroDivisionError), files.new_folder(tmp_path / "b") as folder:
        (folder / "c").write_text(str(1 / 0))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.jsonl": "1\n"}
