"""Reads a page of metrics with the official parser, and prints its samples. Its argument is the page."""

import sys

from prometheus_client.parser import text_string_to_metric_families

families = list(text_string_to_metric_families(sys.argv[1]))
assert len({family.name for family in families}) == len(families)
for family in families:
    assert family.type in ("counter", "gauge") and family.documentation and family.samples
    for sample in family.samples:
        print(sample.name, *(value for name, value in sample.labels.items() if name != "location"), sample.value)
