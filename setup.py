import re
import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).parent


class BuildWithBundledFiles(build_py):
    """Copies configs/ and data/ into the package, where `resources.py` finds them after an install."""

    def run(self) -> None:
        super().run()
        bundled = Path(self.build_lib) / "imaginefsl_jax" / "_bundled"
        shutil.rmtree(bundled, ignore_errors=True)
        for name in ("configs", "data"):
            shutil.copytree(HERE / name, bundled / name, ignore=shutil.ignore_patterns("__pycache__"))


# cuDNN for CUDA 12 and for 13 are the same files, so JAX and PyTorch must agree. Before 2.11, PyPI's PyTorch had 12.
TORCH = ["torch>=2.11"]
SYNTHESIS = [*TORCH, "accelerate", "diffusers>=0.44", "json-repair", "openai>=1.50", "sentencepiece"]
ONNX = [*TORCH, "onnx", "onnxruntime", "onnxscript"]

setup(
    name="imaginefsl-jax",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "imaginefsl_jax" / "__init__.py").read_text())[0],
    description="Few-shot image classification on CLIP (ImagineFSL) and fractal pretraining (OFDB), in JAX",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["imaginefsl_jax*"]),
    cmdclass={"build_py": BuildWithBundledFiles},
    entry_points={"console_scripts": ["imaginefsl = imaginefsl_jax.cli:main"]},
    install_requires=[
        'array-record; sys_platform != "win32"',
        "chardet>=7.8",  # 0BSD; before version 7 it was LGPL
        "clu",
        'cykooz.resizer>=4; platform_machine == "x86_64" or sys_platform == "darwin"',
        "einops",
        "etils[epath,epath-gcs]",
        "filelock",
        "flax>=0.12.8",
        "ftfy",
        "grain>=0.2.19",
        "huggingface_hub",
        "imagecodecs",
        "importlib_resources",
        "jax>=0.10.2,<0.12.2",  # flax 0.12.12 cannot be imported with jax 0.12.2
        "jinja2",
        "matplotlib",
        "ml_collections",
        "msgspec",
        "numpy",
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "pillow>=11",
        "pillow-heif",  # Its wheels are GPLv2. pi-heif, the build that was not, is discontinued.
        "safetensors",
        "scikit-learn",
        "scipy",
        "tensorboardX",
        "tensorflow-datasets",
        "tifffile",
        "tokenizers",
        "tqdm",
        "transformers>=5",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],  # for older cards and drivers, beside a CUDA 12 build of PyTorch or none
        "tpu": ["jax[tpu]", "google-cloud-storage"],
        "torch": TORCH,
        "onnx": ONNX,
        "synthesis": SYNTHESIS,
        "dev": [
            *ONNX,
            *SYNTHESIS,
            "hypothesis",
            "import-linter",
            "ipykernel",
            "mypy",
            "nbclient",
            "open_clip_torch",
            "opencv-python-headless",
            "pandas",
            "pytest",
            "pytest-xdist",
            "ruff",
            "timm",
            "torchvision",
        ],
    },
)
