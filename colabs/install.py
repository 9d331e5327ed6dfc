"""Installs this checkout into a notebook's live kernel. The first cell of each notebook calls `install`."""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

# Colab's JAX is built for its accelerator, and protobuf may be in use under the name `google`.
_ALWAYS_HELD = ("jax", "jaxlib", "protobuf")
# requests has imported Colab's chardet 5, and we need 7. It is plain Python, so the new one can be imported beside it.
_IMPORTED_ANEW = "chardet"


def install(packages: Sequence[str] = ()) -> None:
    """Installs the checkout and `packages`, keeping what the kernel has imported at its version.

    Modules load bit by bit, and half of an old NumPy does not work with half of a new one.
    """
    checkout = Path(__file__).resolve().parents[1].as_uri()
    requirement = f"imaginefsl-jax[{','.join(accelerator_extras())}] @ {checkout}"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", requirement, *packages]
    print("Installing, which takes a minute or two.")
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("\n".join(versions_in_use()))
        attempt = subprocess.run([*pip, "--constraint", constraints], capture_output=True, text=True)
    if attempt.returncode:
        attempt = subprocess.run(pip, capture_output=True, text=True)
        restart = "Installed, but packages in use had to be replaced. Restart the session, and run all cells again."
        raise RuntimeError(attempt.stderr if attempt.returncode else restart)
    for module in [name for name in sys.modules if name.partition(".")[0] == _IMPORTED_ANEW]:
        del sys.modules[module]
    importlib.invalidate_caches()


def accelerator_extras() -> list[str]:
    if sys.platform == "linux" and shutil.which("nvidia-smi"):
        return ["cuda12" if _version("jax-cuda12-plugin") else "cuda"]
    return ["tpu"] if "TPU_ACCELERATOR_TYPE" in os.environ or Path("/dev/accel0").exists() else []


def versions_in_use() -> list[str]:
    names = set(_ALWAYS_HELD)
    for module, distributions in metadata.packages_distributions().items():
        # A namespace such as `google` has no file, and is shared by dozens of packages that are not in use.
        if module != _IMPORTED_ANEW and getattr(sys.modules.get(module), "__file__", None):
            names.update(distributions)
    return sorted(f"{name}=={version}" for name in names if name and (version := _version(name)))


def _version(name: str) -> str | None:
    return next((distribution.version for distribution in metadata.distributions(name=name)), None)
