"""``make_venv.py FOLDER [EXTRA ...]`` installs pyrobust's requirements in a virtual environment.

If the Python that runs this has torch, the environment borrows it, and pip may not pick another.
"""

import importlib.metadata
import importlib.util
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

PROJECT = Path(__file__).parents[1] / "pyproject.toml"
READ_PROJECT = """
import sys, tomli
settings = tomli.load(open(sys.argv[1], "rb"))
extras = settings["project"]["optional-dependencies"]
for name in set(sys.argv[2:]) - set(extras):
    sys.exit(f"There is no extra called {name}. There are: {', '.join(extras)}")
lines = settings["build-system"]["requires"] + settings["project"]["dependencies"]
lines += [line for name in sys.argv[2:] for line in extras[name]]
print("\\n".join(line for line in lines if not line.startswith("pyrobust[")))
"""


def create(folder: Path) -> None:
    if importlib.util.find_spec("ensurepip") is None:
        sys.exit("Python's venv module is incomplete: apt install python3-venv.")
    venv.create(folder, with_pip=True, symlinks=True)
    try:
        torch = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        print("    torch is not installed, so pip will fetch it (several GB with CUDA)", flush=True)
        (folder / "constraints.txt").write_text("")
        return
    home = torch.locate_file("")
    print(f"    using torch {torch.version} from {home}", flush=True)
    packages = sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)})
    Path(packages, "with_torch.pth").write_text(f"{home}\n")
    (folder / "constraints.txt").write_text(f"torch=={torch.version}\n")


def run(*command: object) -> str:
    done = subprocess.run([str(part) for part in command], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stdout or done.returncode)
    return done.stdout


def pip_install(python: Path, *arguments: object) -> None:
    options = "--quiet", "--disable-pip-version-check", "--no-compile", "--prefer-binary"
    run(python, "-m", "pip", "install", *options, *arguments)


def requirements(python: Path, *extras: str) -> list[str]:
    """What it takes to build and run pyrobust, with these extras."""
    pip_install(python, "tomli")  # tomllib came with Python 3.11
    return run(python, "-c", READ_PROJECT, PROJECT, *extras).splitlines()


def main(folder: Path, extras: list[str]) -> None:
    pins = folder / "constraints.txt"
    if not pins.exists():
        create(folder)
    python = folder / "bin" / "python"
    pip_install(python, "--constraint", pins, *requirements(python, *extras))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
