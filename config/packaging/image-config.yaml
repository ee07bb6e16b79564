# The image's default: with no sinks, topocast only answers HTTP requests. Mount your own config over this one.
# A published port's callers are not local. They may see the page, as this config has nothing to hide.
http: {port: 49021, anonymous: read}
requestAggregationDelay: 15s
