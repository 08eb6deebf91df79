"""Builds the package. fairseq itself is installed separately: ``pip install --no-deps fairseq==0.12.2``.

With NBMLM_ONLY_PREDICT=1, it asks only for the packages that a saved model needs to predict.
"""

import os
import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).parent
HOOK = ("nbmlm_fairseq_hook.pth", "_nbmlm_fairseq_hook.py")
TABLES = ["defusedxml", "openpyxl", "pyarrow"]  # openpyxl guards against XML bombs where defusedxml is installed
PREDICTING = [
    "chardet>=7.8,<8",
    "filelock>=3.30",  # the first with lock_descriptor
    "numpy>=1.23",
    "onnxruntime>=1.20",
    "scikit-learn>=1.3",
    "scipy>=1.10",
    "tokenizers>=0.21,<1",  # the next has another interface
    "tqdm",
]
TRAINING = [
    "huggingface_hub>=1.3",
    "jinja2>=3",
    "joblib",
    "matplotlib>=3.7",
    "numba>=0.61",
    "onnx>=1.17",
    "protobuf",
    "py3langid>=0.3",
    "PyYAML>=5.1",
    "safetensors",
    "sentence-transformers>=6.3,<7",
    "sentencepiece>=0.2",
    "torch>=2.6",  # the first to load with weights_only unless told otherwise
    "transformers>=5",
    # fairseq needs the rest. They are listed here because pip 24.1 and later cannot resolve its own pins.
    "bitarray",
    "hydra-core>=1.0.7,<1.4",
    "omegaconf>=2.0.5,<2.4",
    "regex",
    "sacrebleu>=1.4.12",
]


class BuildWithHook(build_py):
    """Puts the import hook at the top of site-packages, in wheels and editable installs alike."""

    def run(self) -> None:
        super().run()
        # An editable wheel ignores build_lib, and takes what lies in install_lib.
        editable = getattr(self, "editable_mode", False)
        target = Path(self.get_finalized_command("install").install_lib if editable else self.build_lib)
        target.mkdir(parents=True, exist_ok=True)
        for name in HOOK:
            shutil.copyfile(HERE / name, target / name)


setup(
    name="nbmlm-fairseq",
    description="Naive Bayes guided adaptation of text models (NB-MLM, DV-ngrams-cosine) for fairseq",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["nbmlm_fairseq*"]),
    package_data={
        "nbmlm_fairseq": ["config/*.*", "config/*/*.yaml", "sample/*", "reports/templates/*", "exports/*.onnxtxt"]
    },
    install_requires=PREDICTING if os.environ.get("NBMLM_ONLY_PREDICT") else [*PREDICTING, *TRAINING],
    extras_require={
        "fairseq": ["fairseq==0.12.2"],
        "tables": TABLES,
        "dev": [
            *TABLES,
            "accelerate",
            "build",
            "hypothesis",
            "import-linter",
            "mypy",
            "pandas",
            "pytest",
            "pytest-xdist",
            "ruff",
            "tensorboardX",
        ],
        "benchmarks": ["accelerate", "cleanlab", "fasttext", "gensim", "setfit", "skl2onnx"],
    },
    entry_points={"console_scripts": ["nbmlm = nbmlm_fairseq.cli.main:main"]},
    cmdclass={"build_py": BuildWithHook},
)
