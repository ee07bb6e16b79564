"""Small models and configs for tests of the running program."""

import yaml


def model(*racks):
    """One leaf and one domain for each host list."""
    blocks = [
        {"switch": f"leaf{n}", "nodes": [hosts], "annotations": {"accelerator.topology.test/domain": f"nvl{n}"}}
        for n, hosts in enumerate(racks, 1)
    ]
    return yaml.safe_dump({"switches": {"spine": {"switches": [b["switch"] for b in blocks]}}, "blocks": blocks})


def file_sink(name, engine, path, **params):
    return {"name": name, "engine": engine, "params": {"topologyConfigPath": str(path), **params}}


def model_config(*sinks, **settings):
    """A config that follows `model.yaml` beside it."""
    return {"provider": {"name": "test", "params": {"modelFileName": "model.yaml"}}, "sinks": list(sinks), **settings}
