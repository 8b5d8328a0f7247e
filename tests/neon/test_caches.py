import pytest

from zoo_neon.caches import Caches, read_caches

KB = 1024


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([(1, "48K", "1"), (2, "1024K", "1"), (3, "32768K", "3")], Caches(1024 * KB, 32768 * KB)),
        ([(2, "2048K", "01,00000001"), (3, "266240K", "ff,ffffffff")], Caches(1024 * KB, 266240 * KB)),
        ([(1, "32K", "1"), (2, "1024K", "f")], Caches(256 * KB, 1024 * KB)),
        ([(2, "65536K", "1")], Caches(2048 * KB, 65536 * KB)),
        ([(2, None, "f")], Caches()),
        ([], Caches()),
    ],
    ids=["own", "two threads a core", "shared by four cores", "implausible", "no size", "not Linux"],
)
def test_a_threads_share_is_read_from_the_system(entries, expected, tmp_path):
    for index, values in enumerate(entries):
        (folder := tmp_path / f"index{index}").mkdir()
        for name, value in zip(("level", "size", "shared_cpu_map"), values, strict=True):
            if value:
                (folder / name).write_text(f"{value}\n")
    assert read_caches(tmp_path) == expected
