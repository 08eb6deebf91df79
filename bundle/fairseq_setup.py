"""The bundle's setup.py for fairseq. It compiles only the two extensions that this project uses.

fairseq's own wants the network for its build tools. Beside torch, it also wants sources that its release lacks.
"""

from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

EXTENSIONS = ("data_utils_fast", "token_block_utils_fast")
COMMANDS = ("hydra_train", "preprocess", "train", "validate")


def extension(name: str) -> Extension:
    return Extension(
        f"fairseq.data.{name}",
        [f"fairseq/data/{name}.pyx"],
        language="c++",
        include_dirs=[np.get_include()],
        extra_compile_args=["-O3", "-g0"],
    )


setup(
    name="fairseq",
    version=Path("fairseq/version.txt").read_text().strip(),
    license="MIT",
    packages=find_packages(include=["fairseq*"]),
    package_data={"fairseq": ["config/**/*.yaml"]},
    ext_modules=cythonize([extension(name) for name in EXTENSIONS]),
    options={"build_ext": {"parallel": len(EXTENSIONS)}},
    entry_points={
        "console_scripts": [f"fairseq-{name.replace('_', '-')} = fairseq_cli.{name}:cli_main" for name in COMMANDS]
    },
)
