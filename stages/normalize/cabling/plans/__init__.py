"""A site's intended cabling: reading it, and comparing a fabric with it."""
