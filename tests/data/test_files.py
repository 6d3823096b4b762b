import pytest

from unbraid.data.files import drafts_in, replacing, write_atomically


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "new" / "a.bin"
    write_atomically(path, b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_bytes(b"half")
        assert drafts_in(path.parent) == [draft]
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_two_writers_of_one_file_do_not_share_a_draft(tmp_path):
    path = tmp_path / "a.npz"
    with replacing(path) as first:
        first.write_bytes(b"first")
        write_atomically(path, b"second")
        assert path.read_bytes() == b"second" and first.suffix == ".npz"
    assert path.read_bytes() == b"first"
