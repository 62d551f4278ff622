"""What `./run` decides before it installs anything. The installer here only shows what it is asked for."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WSL_FOLDER = "/usr/lib/wsl/lib"


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("folder", "card", "says", "with_cuda"),
    [
        ("bin", "580.65, 8.6, RTX 3060", "Found RTX 3060", True),
        ("wsl", "580.65, 8.6, RTX 3060", "Found RTX 3060", True),
        ("wsl", "550.54, 8.6, RTX 3060", "needs driver 580", False),
        ("bin", "580.65, 6.1, GTX 1080", "is older than", False),
        ("elsewhere", "580.65, 8.6, RTX 3060", "no NVIDIA card", False),
    ],
)
def test_cuda_is_installed_for_a_card_that_can_run_it(tmp_path, folder, card, says, with_cuda):
    write_program(tmp_path / "run", (ROOT / "run").read_text().replace(WSL_FOLDER, str(tmp_path / "wsl")))
    for listing in ROOT.glob("environment*.yml"):
        shutil.copy(listing, tmp_path)
    write_program(tmp_path / folder / "nvidia-smi", f"#!/bin/sh\necho {card}\n")
    write_program(tmp_path / "bin/micromamba", '#!/bin/sh\necho "$@"\nexit 3\n')
    write_program(tmp_path / "bin/df", "#!/bin/sh\necho; echo disk 0 0 99999\n")
    for tool in ("awk", "bash", "dirname", "grep", "readlink", "sed", "uname"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    environment = os.environ | {"PATH": str(tmp_path / "bin")}
    done = subprocess.run([tmp_path / "run", "build"], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 3 and says in done.stderr
    assert "gxx_linux-64" in done.stdout and (" cuda-" in done.stdout) == with_cuda
