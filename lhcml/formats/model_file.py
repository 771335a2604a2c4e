"""Model files: safetensors, with the configuration as JSON in the header."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from lhcml import __version__
from lhcml.formats import checksums
from lhcml.formats.atomic import Kind, PathLike, replacing

FORMAT_VERSION, FIRST_SEALED = 4, 3


def _is_model(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(10)[4:] == b'\0\0\0\0{"'


MODEL = Kind("a model", _is_model)


def write(
    path: PathLike, kind: str, configuration: dict[str, Any], tensors: dict[str, np.ndarray]
) -> None:
    """Store a model of the class named `kind`."""
    header = {
        "format": FORMAT_VERSION,
        "lhcml": __version__,
        "kind": kind,
        "configuration": configuration,
        "seal": checksums.BLANK,
    }
    arrays = {name: np.ascontiguousarray(x) for name, x in tensors.items()}
    with replacing(path, MODEL) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"lhcml": json.dumps(header)}))
        checksums.seal(scratch)


def read(path: PathLike) -> tuple[str, dict[str, Any], dict[str, np.ndarray], int]:
    """The kind, configuration and tensors that `write` stored, and the format's version."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no model file {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["lhcml"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, kind, configuration = (
            int(header["format"]),
            header["kind"],
            header["configuration"],
        )
        if FIRST_SEALED <= version <= FORMAT_VERSION:
            checksums.verify(path, header["seal"])
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is truncated, damaged or no model file: {error}") from error
    except KeyError as error:
        raise ValueError(f"{path} is a safetensors file, but no lhcml model") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has model format {version}, and this lhcml reads up to {FORMAT_VERSION}: "
            "upgrade lhcml"
        )
    return kind, configuration, tensors, version
