# yaml-language-server: $schema=/usr/share/topocast/config.schema.json
#
# Saving this file reloads it. Check it with `topocast validate`, and see what it would write with `topocast plan`.
# Remove it to have /etc/topograph/topograph-config.yaml read instead.

# Root and the user slurm may do everything, and other local users may read. For callers on other hosts, remove `host`
# and set `tokenFile` or `readTokenFile`.
http: {host: 127.0.0.1, port: 49021}
requestAggregationDelay: 15s
# It is where the service would keep it anyway. Named here, it is found by `topocast plan` in your shell too.
stateFile: /var/lib/topocast/config-a9eb17009a29.json

# With no sinks, topocast only answers HTTP requests. These lines make it keep Slurm's topology current:
#
# provider: infiniband-bm
# sinks:
#   - engine: slurm
#     params:
#       plugin: topology/tree
#       topologyConfigPath: /etc/slurm/topology.conf
#       reconfigure: true
