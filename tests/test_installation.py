import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_wheel_is_whole_and_works_beside_a_user_s_own_data_and_models(toy, tmp_path):
    """pip builds the wheel from a git URL, so this checks the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git clone")
    site, theirs = tmp_path / "site", tmp_path / "theirs"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={site}"]
    subprocess.run([*pip, f"git+{ROOT.as_uri()}"], check=True)
    listed = subprocess.run(
        ["git", "ls-tree", "-r", "--name-only", "HEAD"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    folders = ("seqlab/", "models/", "losses/", "data/", "experiments/")
    sources = {
        name.removeprefix("seqlab/")
        for name in listed.stdout.split()
        if name.startswith(folders) and name.endswith((".py", ".toml", ".html"))
    }
    installed = (path for path in site.glob("seqlab/**/*.*") if path.suffix != ".pyc")
    assert {path.relative_to(site / "seqlab").as_posix() for path in installed} == sources

    (theirs / "data").mkdir(parents=True)
    for name in ("models.py", "losses.py", "data/__init__.py"):
        (theirs / name).write_text("raise SystemExit('the wrong module')")

    def run(*words, **options):
        environment = {**os.environ, "PYTHONPATH": str(site), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        return subprocess.run(
            words, cwd=theirs, env=environment, stdout=subprocess.PIPE, text=True, check=True, **options
        ).stdout

    assert run(sys.executable, "-c", "import seqlab.models as m; print(m.__file__)").startswith(str(site))
    run(
        site / "bin" / "seqlab", "train", "--workdir=run", "--model=lstm", *(f"--{name}={x}" for name, x in toy.items())
    )
    assert run(site / "bin" / "seqlab", "decode", "--workdir=run", input="red\n") == "red\n"
