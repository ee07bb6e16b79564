# Labels each Node with its NVLink domain, read from the GPU Operator's label. Needs no broker and no credentials.
provider: {name: dra}
