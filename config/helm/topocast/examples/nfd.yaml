# Publishes NVLink domains as Node Feature Discovery's objects.
provider: {name: dra}
engine: {name: nfd}
nfdNamespace: node-feature-discovery
