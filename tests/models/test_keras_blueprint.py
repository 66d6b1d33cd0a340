import json
import zipfile

import pytest

from fedguild.errors import InputError, RefusalError
from fedguild.models.keras_blueprint import APPROVAL, check_approved, code_in, read_blueprint

DENSE = {"module": "keras.layers", "class_name": "Dense", "config": {"units": 1}}


def holding(layer):
    return json.dumps(
        {"module": "keras", "class_name": "Sequential", "config": {"layers": [layer]}}
    )


@pytest.mark.parametrize(
    "layer",
    [
        DENSE | {"class_name": "Lambda"},
        DENSE | {"class_name": "StringLookup"},
        DENSE | {"class_name": "TFSMLayer"},
        DENSE | {"class_name": ["Dense"]},
        DENSE | {"module": "my_layers"},
        DENSE | {"registered_name": "Custom>Dense"},
        DENSE | {"compile_config": {"loss": "mse"}},
        DENSE
        | {"config": {"activation": {"module": "math", "class_name": "function", "config": "exp"}}},
    ],
)
def test_anything_but_a_listed_layer_counts_as_code(layer):
    assert code_in(holding(DENSE)) == []
    assert code_in(holding(layer))


def test_only_the_exact_hash_approves_a_model_with_code(monkeypatch):
    blueprint = holding(DENSE | {"class_name": "Lambda"})
    with pytest.raises(RefusalError, match="Lambda") as refusal:
        check_approved(blueprint, ["*"])
    approval = str(refusal.value).split(f"{APPROVAL}=")[1].split(",")[0]
    check_approved(blueprint, [approval])
    with pytest.raises(RefusalError):
        check_approved(blueprint.replace("1", "2"), [approval])
    monkeypatch.setenv(APPROVAL, approval)
    check_approved(blueprint)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("other.json", "{}", "not a Keras 3 model"),
        ("config.json", "[" * 10**5, "not valid JSON"),
        ("config.json", "[]", "names no class"),
        ("config.json", " " * 2**24, "over the limit"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_an_input_error(tmp_path, name, text, message):
    with zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    with pytest.raises(InputError, match=message):
        read_blueprint(tmp_path / "m.keras")
