import pytest

from tests.support.program import in_process, save, topocast

GRAPH = "{engine: graph, params: {topologyConfigPath: g.json}}"


def test_a_good_config_is_summed_up_and_nothing_is_touched(tmp_path):
    config = save(tmp_path / "c.yaml", f"provider: dra\nsinks: [{GRAPH}, {{name: labels, engine: k8s}}]")
    done = topocast("validate", "-c", config)
    assert done.stdout == f"{config} is valid: provider dra; sources nodes, interval; 2 sinks (graph, labels)\n"
    assert list(tmp_path.iterdir()) == [config]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("requestAggregationDelay: 15", 'requestAggregationDelay: "15" is not a duration'),
        ("requestAggregationDelay: 0s", "requestAggregationDelay must be more than zero"),
        ("http: {prot: 1}", "http.prot: unknown key; did you mean port?"),
        ("http: {port: 70000}", "http.port: expected at most 65535"),
        ("http: {ssl: true}", "ssl.cert: is required with http.ssl"),
        ("provider: dar", "provider: unsupported provider dar; did you mean dra?"),
        ("credentialsPath: none.yaml", "credentialsPath: cannot read"),
        (f"sinks: [{GRAPH}]", "provider: is required when there are sinks"),
        ("provider: test\nsinks: [{engin: graph}]", 'sinks[0].engine: is required; is "engin" meant to be it?'),
        ("provider: test\nsinks: [{engine: graph, params: {path: x}}]", "sinks[0].params.path: unknown key"),
        (f"provider: test\nsinks: [{GRAPH}, {GRAPH}]", "two sinks are called graph"),
        (
            f"provider: test\nsinks: [{GRAPH}, {{engine: slurm, params: {{topologyConfigPath: ./x/../g.json}}}}]",
            "graph and slurm both write file",
        ),
        (f"provider: test\nsinks: [{GRAPH}]\nsources: [{{kind: file}}]", "sources[0].params.path: is required"),
        ("provider: test\nsinks: [{engine: slurm, plugin: x}]", "go under params"),
        ("provider: test\nprovider: dra", 'line 2: the key "provider" is given twice'),
        ("http:\n\tport: 1", "indent with spaces"),
        ("", "the file is empty"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, text, message):
    config = save(tmp_path / "c.yaml", text)
    done = in_process("validate", "-c", config)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"error: {config}")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("config", "code", "message"),
    [
        ("engine: slurm\nengineParams: {plugin: topology/blok}", 2, "engineParams: the plugin"),
        ("provider: test\nproviderParams: {generateResponseCode: x}", 2, "providerParams.generateResponseCode"),
        ("engine: slinky\nengineParams: {namespace: slurm}", 0, ""),
        ("provider: http\nproviderParams: {timeout: 1m}", 0, ""),
        ("provider: test\nengine: k8s\nsources: [{kind: interval}]", 0, "no effect without sinks"),
        ("leaderElection: {lease: My Lease}", 2, "leaderElection.lease"),
        ("stateConfigMap: ../secrets", 2, "stateConfigMap"),
        ("provider: test\nsinks: [{engine: graph, params: {topologyConfigPath: ./c.yaml}}]", 2, "is the config"),
        ("provider: test\nstateFile: a\nsinks: [{engine: graph, params: {topologyConfigPath: a}}]", 2, "stateFile"),
    ],
)
def test_mistakes_that_would_otherwise_show_only_in_service(tmp_path, config, code, message):
    done = in_process("validate", "-c", save(tmp_path / "c.yaml", config))
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr
