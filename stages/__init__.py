"""The flow: source, debounce, discovery, normalize, diff, sink. Each is an actor that knows only its streams."""
