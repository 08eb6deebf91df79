"""Work that is kept from one fit to the next: converted encoders on this machine, and features in ``--cache``."""

from __future__ import annotations

import hashlib
import logging
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.encoders.folder import encoder_identity
from nbmlm_fairseq.encoders.running import Runner
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import cache_folder, new_file
from nbmlm_fairseq.parts.conversion import Widths, in_both_widths
from nbmlm_fairseq.parts.frozen.kinds import SENTENCE_ENCODER, EncoderKind
from nbmlm_fairseq.tokens import hub

log = logging.getLogger(__name__)

_CONVERSION = 2  # raise this when a conversion's result changes, so that the kept ones are passed over
_UNUSABLE = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)  # a cache's file is then made again


def digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()


def encoder_key(name: str, kind: EncoderKind = SENTENCE_ENCODER) -> str | None:
    """Return a name for the encoder as it is now, or None if it has not been downloaded."""
    folder = hub.folder_of(name)
    if folder is None:
        return None
    # An E5 model gets its prompt from its path.
    return digest(repr((_CONVERSION, kind.title, str(folder.absolute()), encoder_identity(str(folder)))).encode()).hex()


def converted_once(name: str, kind: EncoderKind = SENTENCE_ENCODER) -> Widths:
    """Return an encoder's two conversions. Only the first call on a machine needs torch."""
    if (key := encoder_key(name, kind)) and (kept := _kept_encoder(key, 8)):
        return Widths(kept, partial(_kept_wide, name, kind, key))
    return _convert_and_keep(name, kind)


def _kept_wide(name: str, kind: EncoderKind, key: str) -> Runner:
    if kept := _kept_encoder(key, 32):
        return kept
    widths = _convert_and_keep(name, kind)
    return widths.wide() if widths.wide else widths.narrow


def _convert_and_keep(name: str, kind: EncoderKind) -> Widths:
    log.info("Preparing %s for ONNX Runtime, which is done once on a machine and may take half a minute", name)
    widths = in_both_widths(kind.under_torch(name), name, integer_products=True)
    if widths.wide and (key := encoder_key(name, kind)):
        with suppress(OSError, RuntimeError, NbmlmError):  # with no room for a cache, the next fit converts it again
            _keep(widths.wide(), _path(key, 32))
            _keep(widths.narrow, _path(key, 8))
    return widths


def _keep(encoder: Any, path: Path) -> None:
    """An archive appears whole or not at all, and has a checksum of each file."""
    with new_file(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in encoder.files.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def _kept_encoder(key: str, bits: int) -> OnnxEncoder | None:
    with suppress(*_UNUSABLE, RuntimeError), zipfile.ZipFile(_path(key, bits)) as kept:
        return OnnxEncoder({name: kept.read(name) for name in kept.namelist()})
    return None


def _path(key: str, bits: int) -> Path:
    return cache_folder() / "encoders" / f"{key}-{bits}.zip"


class FeatureCache:
    """One encoder's features, by a digest of the sample. Without a folder, they last as long as the fit."""

    def __init__(self, folder: Path | None) -> None:
        self.features: dict[bytes, np.ndarray] = {}
        self._folder = folder
        for path in sorted(folder.glob("*.npz")) if folder else ():
            with suppress(*_UNUSABLE), np.load(path) as arrays:
                self.features.update(zip(map(bytes, arrays["digests"]), arrays["features"], strict=True))

    def add(self, digests: list[bytes], features: np.ndarray) -> None:
        """Each addition is a file of its own, so that several fits can share the folder."""
        self.features.update(zip(digests, features, strict=True))
        if self._folder:
            joined = b"".join(digests)
            with new_file(self._folder / f"{digest(joined).hex()}.npz") as path:
                np.savez(path, digests=np.frombuffer(joined, np.uint8).reshape(len(digests), -1), features=features)
