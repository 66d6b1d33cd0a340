"""A Keras architecture as JSON, and whether building it could run anything but Keras' own layers.

Keras' safe mode blocks only what is known to be dangerous, and layers can import modules or open
files. So a blueprint counts as free of code only if every object in it is on the lists below.
"""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from fedguild.errors import InputError, RefusalError

MAX_BLUEPRINT_BYTES = 2**20
APPROVAL = "FEDGUILD_ALLOW"

_LAYERS = """
    Activation ActivityRegularization Add AlphaDropout Average AveragePooling1D AveragePooling2D
    BatchNormalization Bidirectional Concatenate Conv1D Conv1DTranspose Conv2D Conv2DTranspose
    Cropping1D Cropping2D Dense DepthwiseConv1D DepthwiseConv2D Dot Dropout ELU EinsumDense Flatten
    GRU GaussianDropout GaussianNoise GlobalAveragePooling1D GlobalAveragePooling2D
    GlobalMaxPooling1D GlobalMaxPooling2D GroupNormalization Identity InputLayer LSTM
    LayerNormalization LeakyReLU MaxPooling1D MaxPooling2D Maximum Minimum MultiHeadAttention
    Multiply PReLU Permute RMSNormalization ReLU RepeatVector Rescaling Reshape SeparableConv1D
    SeparableConv2D SimpleRNN Softmax SpatialDropout1D SpatialDropout2D Subtract TimeDistributed
    UnitNormalization UpSampling1D UpSampling2D ZeroPadding1D ZeroPadding2D
"""
_INITIALISERS = """
    Constant GlorotNormal GlorotUniform HeNormal HeUniform Identity LecunNormal LecunUniform Ones
    Orthogonal RandomNormal RandomUniform TruncatedNormal VarianceScaling Zeros
"""
_PLAIN = {
    None: "__keras_tensor__ __tuple__ __slice__ __ellipsis__",
    "keras": "Sequential DTypePolicy",
    "keras.src.models.functional": "Functional",
    "keras.layers": _LAYERS,
    "keras.initializers": _INITIALISERS,
    "keras.regularizers": "L1 L2 L1L2",
    "keras.constraints": "MaxNorm MinMaxNorm NonNeg UnitNorm",
    "keras.src.ops.numpy": "Add Concatenate GetItem Multiply Subtract TrueDivide",
}
_PLAIN_OBJECTS = [(module, name) for module, names in _PLAIN.items() for name in names.split()]


def read_blueprint(path: Path) -> str:
    """The architecture in a .keras file, without its optimiser and loss. Nothing is built."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as file:
            config = _parse(file.read(MAX_BLUEPRINT_BYTES + 1).decode())
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, KeyError, UnicodeDecodeError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a Keras 3 model. Save it with model.save('{path.stem}.keras')."
        ) from error
    except RefusalError as error:
        raise InputError(f"{path}: {error}") from error
    for node in _nodes(config):
        node.pop("compile_config", None)
    return json.dumps(config)


def code_in(blueprint: str) -> list[str]:
    """The names of the objects that are not known to be plain."""
    return sorted(
        {
            str(node["class_name"])[:40]
            for node in _nodes(_parse(blueprint))
            if "class_name" in node
            and (
                (node.get("module"), node["class_name"]) not in _PLAIN_OBJECTS
                or node.get("registered_name") not in (None, node["class_name"])
                or node.get("compile_config")
            )
        }
    )


def check_approved(blueprint: str, allowed: Collection[str] = ()) -> None:
    """Refuse a blueprint with code, unless its hash is in `allowed` or in the environment.

    A wildcard approves nothing: it would let a server run any code.
    """
    approval = f"model:{hashlib.sha256(blueprint.encode()).hexdigest()}"
    if (code := code_in(blueprint)) and approval not in [*allowed, os.environ.get(APPROVAL)]:
        raise RefusalError(
            f"the model holds objects that could run code ({', '.join(code[:5])}). "
            f"If you trust it, set {APPROVAL}={approval}, "
            "or list that value under `allow` in a member's policy"
        )


def _parse(blueprint: str) -> dict[str, Any]:
    if len(blueprint.encode()) > MAX_BLUEPRINT_BYTES:
        raise RefusalError("the model's architecture is over the limit of 1 MiB")
    try:
        config = json.loads(blueprint)
    except (ValueError, RecursionError) as error:
        raise RefusalError("the model's architecture is not valid JSON") from error
    if not isinstance(config, dict) or "class_name" not in config:
        raise RefusalError("the model's architecture names no class")
    return config


def _nodes(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    waiting: list[object] = [config]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting.extend(node.values())
        elif isinstance(node, list):
            waiting.extend(node)
