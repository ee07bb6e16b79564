import json
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.support.program import ROOT

PATH = ROOT / "config/config.schema.json"


def complaints(config):
    return [error.message for error in Draft202012Validator(json.loads(PATH.read_text())).iter_errors(config)]


def test_the_schema_is_what_the_structs_give():
    made = subprocess.check_output([sys.executable, ROOT / "scripts/config_schema.py", "-"], text=True)
    is_current = made == PATH.read_text()
    assert is_current, "run .venv/bin/python scripts/config_schema.py"
    Draft202012Validator.check_schema(json.loads(made))


def test_every_example_config_meets_it():
    paths = [*ROOT.glob("config/examples/*.yaml"), *ROOT.glob("config/packaging/*.yaml")]
    assert paths
    assert {path.name: found for path in paths if (found := complaints(yaml.safe_load(path.read_text())))} == {}


@pytest.mark.parametrize(
    "config",
    [
        {"sink": []},
        {"requestAggregationDelay": "15"},
        {"guard": {"maxLoss": 2}},
        {"provider": {"name": "dra", "params": {"nodeSelecter": {}}}},
        {"provider": "dra", "providerParams": {"nodeSelector": []}},
        {"sources": [{"kind": "file"}]},
        {"sources": [{"kind": "interval", "params": {"every": "often"}}]},
        {"sinks": [{"engine": "slurm", "params": {"blockSizes": "2,4"}}]},
    ],
)
def test_mistakes_are_caught_down_to_a_components_params(config):
    assert complaints(config)


def test_a_plugins_name_and_params_are_let_through():
    assert complaints({"provider": "ours", "sinks": [{"engine": "csv", "params": {"path": "out.csv"}}]}) == []
