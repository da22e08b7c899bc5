import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = "edgeevo", "sim", "hil", "firmware_export"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_wheel_holds_every_tracked_file(tmp_path):
    """setuptools silently drops a subpackage or a kind of file that pyproject.toml leaves out."""
    listed = subprocess.check_output(
        ["git", "ls-files", *FOLDERS], cwd=ROOT, text=True
    ).splitlines()
    sources = [
        name for name in listed if (ROOT / name).is_file() and Path(name).name not in FOLDERS
    ]
    for name in [*sources, "pyproject.toml", "README.md", "LICENSE"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {
        name if name.startswith("edgeevo/") else f"edgeevo/{name}" for name in sources
    }
