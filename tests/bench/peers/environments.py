"""The peers' virtual environments, each made in the user's cache directory when it is first needed."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

from platformdirs import user_cache_path

CACHE_DIRECTORY = user_cache_path("branchbook", appauthor=False) / "bench"
REQUIREMENTS = tomllib.loads(Path(__file__).with_name("environments.toml").read_text())
OLDER_PYTHONS = {"open-webui": "python3.12"}  # The newest Python that each peer supports.
# No telemetry, update check or remote price list.
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def get_program_path(environment, name="python"):
    """The path of a program in an environment, which is installed again whenever its requirements change."""
    root, required = CACHE_DIRECTORY / environment, REQUIREMENTS[environment]
    programs, record = root / ("Scripts" if os.name == "nt" else "bin"), root / "installed.txt"
    if not record.exists() or record.read_text().splitlines() != required:
        print(f"Installing {environment} in {root}", file=sys.stderr)
        python = OLDER_PYTHONS.get(environment, sys.executable)
        if not shutil.which(python):
            sys.exit(f"{environment} needs {python} on PATH.")
        subprocess.run([python, "-m", "venv", "--clear", root], check=True)
        subprocess.run([programs / "python", "-m", "pip", "install", "-q", *required], stdout=sys.stderr, check=True)
        record.write_text("\n".join(required))
    return programs / name


def build_variables(**extra):
    """Without the keys, proxies or tracing settings of whoever runs the benchmark."""
    inherited = ("PATH", "HOME", "LANG", "TMPDIR", "SYSTEMROOT", "USERPROFILE", "TEMP")
    return {name: os.environ[name] for name in inherited if name in os.environ} | OFFLINE | extra


def get_versions():
    """The versions of the installed peers."""
    found = {}
    for environment, required in REQUIREMENTS.items():
        path = list(map(str, (CACHE_DIRECTORY / environment).glob("[Ll]ib/**/site-packages")))
        for name in (re.match(r"[\w-]+", requirement)[0] for requirement in required):
            if package := next(iter(distributions(name=name, path=path)), None):
                found[name] = package.version
    return found
