"""Finds what is wrong with the cables. `docs/cabling.md` states the rules."""
