"""What the project says of itself."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_oldest_versions_tested_are_those_declared():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    project = config["project"]
    extras = [
        project["optional-dependencies"][name] for name in ("pandas", "polars", "xarray", "dask")
    ]
    declared = {need for needs in (project["dependencies"], *extras) for need in needs}
    pins = [pin for pin in config["dependency-groups"]["oldest"] if isinstance(pin, str)]
    assert {re.sub(r"\.0$", "", pin).replace("==", ">=") for pin in pins} == declared


def test_nothing_advises_installing_by_name():
    """The package is not on PyPI, where that name could be a stranger's."""
    texts = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("fastema/**/*.py")]
    assert not [path for path in texts if re.search(r"install\W+fastema", path.read_text("utf-8"))]
