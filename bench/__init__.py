"""Speed, memory and load, each beside a baseline from the same run. `scripts/bench` runs it."""
