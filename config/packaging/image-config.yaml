# The image's default: with no sinks, topocast only answers HTTP requests. Mount your own config over this one.
http: {port: 49021}
requestAggregationDelay: 15s
