"""Set Branchbook up in .venv, then run it.

python3 run.py              open the app; any arguments go to `branchbook`
python3 run.py test         run the tests; further arguments go to pytest
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = SCRIPTS / ("python.exe" if os.name == "nt" else "python")
RELEASE = (ROOT / ".python-version").read_text().strip()


def is_new_enough(python: str) -> bool:
    check = f"import sys; sys.exit(sys.version_info < ({RELEASE.replace('.', ', ')}))"
    return subprocess.run([python, "-c", check], cwd=ROOT, capture_output=True).returncode == 0


def create_environment() -> None:
    # A newer Python comes second, since orjson has no build for it and pip needs Rust to make one.
    candidates = filter(None, [shutil.which(f"python{RELEASE}"), sys.executable])
    python = next(filter(is_new_enough, candidates), None)
    if python is None:
        sys.exit(
            f"Branchbook needs Python {RELEASE}, and this is {sys.version.split()[0]}. Install it, then try again."
        )
    subprocess.run([python, "-m", "venv", "--clear", "--without-pip", str(VENV)], cwd=ROOT, check=True)
    subprocess.run([str(PYTHON), "-m", "ensurepip", "--default-pip"], capture_output=True)


def has_pip() -> bool:
    return PYTHON.exists() and any(SCRIPTS.glob("pip*"))


def pip_install(*arguments: str) -> bool:
    # Without ensurepip, as on Debian, the environment has no pip, and the outer one fills it.
    pip = [str(PYTHON), "-m", "pip"] if has_pip() else [sys.executable, "-m", "pip", "--python", str(PYTHON)]
    # Most installed modules are never imported, and Python keeps what it compiles unless told not to.
    compiling = "--compile" if sys.dont_write_bytecode else "--no-compile"
    command = [*pip, "install", compiling, "--disable-pip-version-check", *arguments]
    # Standard input and output belong to the command, which may read a prompt or print JSON.
    return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) == 0


def install_project(*extras: str) -> None:
    """Install the project with `extras`, unless that was done since pyproject.toml last changed."""
    stamp = VENV / "installed.txt"
    # An editable install points at this directory, so moving it also calls for a new one.
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    installed = stamp.read_text().split() if stamp.exists() and PYTHON.exists() else []
    if {version, *extras} <= set(installed):
        return
    print("Setting up Branchbook in .venv. The first time, this takes a few minutes.", file=sys.stderr)
    # Until an install has succeeded, the Python that was chosen may be the reason.
    if not (installed and is_new_enough(str(PYTHON))):
        create_environment()
    requested = sorted({*installed[1:], *extras})
    if not pip_install("--editable", f"{ROOT}[{','.join(requested)}]"):
        others = [extra for extra in requested if extra != "local"]
        # The local runtime is not built for every processor, and all else works without it.
        if not pip_install("--editable", f"{ROOT}[{','.join(others)}]" if others else str(ROOT)):
            sys.exit(f"Set-up failed: pip gives the reason above. If it tried to compile, install Python {RELEASE}.")
        print("All is ready except the runtime for local models. To try that again, delete .venv.", file=sys.stderr)
    stamp.write_text(" ".join([version, *requested]))


def exec_command(*command: str) -> None:
    if os.name == "nt":
        # Windows cannot replace a process. Ctrl+C reaches the child, which decides when to end.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def main(arguments: list) -> None:
    if arguments[:1] == ["test"]:
        install_project("local", "test")
        os.chdir(ROOT)
        exec_command(str(PYTHON), "-m", "pytest", *arguments[1:])
    else:
        install_project("local", "mcp")
        exec_command(str(SCRIPTS / "branchbook"), *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
