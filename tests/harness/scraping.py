"""Reading what Prometheus would scrape."""

from prometheus_client.parser import text_string_to_metric_families


def samples_in(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]
