"""What is read of the processor."""

import pytest

from fastema._jit.cpu import cache_bytes


def listed(folder, *caches):
    for k, values in enumerate(caches):
        (folder / f"index{k}").mkdir()
        for name, value in zip(("level", "type", "size"), values, strict=False):
            (folder / f"index{k}" / name).write_text(f"{value}\n")
    return folder


@pytest.mark.parametrize(
    ("caches", "kibibytes"),
    [
        ([(1, "Instruction", "64K"), (1, "Data", "48K"), (2, "Unified", "1280K")], [48, 1280]),
        ([(1, "Data", "1K"), (2, "Unified", "16384K"), (3, "Unified", "1024K")], [32, 2048]),
        ([(1, "Data"), (2, "Unified", "")], [32, 512]),
        ([], [32, 512]),
    ],
)
def test_cache_sizes(tmp_path, caches, kibibytes):
    folder = listed(tmp_path, *caches)
    assert [cache_bytes(level, folder) / 1024 for level in (1, 2)] == kibibytes
