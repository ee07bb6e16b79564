import pytest

from pipeline.formats.documents import load_document
from pipeline.formats.params import convert
from pipeline.text import fnv1a_64
from topocast.config.settings import Settings
from topocast.feed.request import Request
from topocast.service.requests.identity import request_id

BLOCKS = {"plugin": "topology/block", "blockSizes": [2.0, 4]}


def uid(body, config=""):
    return request_id(convert(body, Request).completed(convert(load_document(config.encode(), "c"), Settings)))


@pytest.mark.parametrize(
    ("body", "config", "expected"),
    [
        ({"provider": {"name": "test"}, "engine": {"name": "slurm"}}, "", "c084c78a61a266a9"),
        ({"Provider": {"creds": {}}, "nodes": []}, "{provider: test, engine: slurm}", "c084c78a61a266a9"),
        ({"provider": {"name": "aws"}, "engine": {"name": "slurm", "params": BLOCKS}}, "", "5c8523037cd84a02"),
        (
            {},
            "provider: aws\nengine: slurm\nengineParams: {plugin: topology/block, blockSizes: [2, 4]}",
            "5c8523037cd84a02",
        ),
    ],
)
def test_ids_are_topographs(body, config, expected):
    assert uid(body, config) == expected


def test_text_is_escaped_as_go_does():
    text = '{"provider":{"name":"test","creds":null,"params":{"a":"\\u003cé\\u0026"}},"engine":{"name":"graph","params":{}},"nodes":null}'  # noqa: E501
    body = {"provider": {"name": "test", "params": {"a": "<é&"}}, "engine": {"name": "graph", "params": {}}}
    assert uid(body) == f"{fnv1a_64(text.encode()):x}"


def test_requests_that_differ_only_in_nodes_or_creds_differ_in_id():
    bodies = [
        {},
        *({"provider": {"creds": {"token": t}}} for t in "ab"),
        *({"nodes": [{"instances": {i: i}}]} for i in "ab"),
    ]
    assert len({uid(body, "{provider: test, engine: slurm}") for body in bodies}) == len(bodies)
