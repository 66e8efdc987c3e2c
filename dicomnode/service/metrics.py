"""Prometheus metrics. Labels hold states, codes and destination names, never patient data."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dicomnode.service.folder import DataFolder
from dicomnode.service.ledger import Ledger
from dicomnode.service.states import DeliveryState, State
from dicomnode.service.worklist import count_states

_ANALYSIS_BUCKETS_S = (2, 5, 10, 20, 30, 60, 120, 300, 900)


class Metrics:
    def __init__(self, ledger: Ledger, folder: DataFolder) -> None:
        self.registry = CollectorRegistry()
        self.instances = self._counter("instances", "Instances offered to the node", "outcome")
        self.associations = self._counter("associations", "Associations requested", "outcome")
        self.analyses = self._counter("analyses", "Jobs that ended", "status")
        self.deliveries = self._counter(
            "deliveries", "Attempts to deliver an object", "destination", "outcome"
        )
        self.analysis_seconds = Histogram(
            "mediastinode_analysis_seconds",
            "Time from the start of a job to its results",
            buckets=_ANALYSIS_BUCKETS_S,
            registry=self.registry,
        )
        Gauge(
            "mediastinode_disk_free_bytes", "Free space for the data folder", registry=self.registry
        ).set_function(folder.free_bytes)
        self.registry.register(_LedgerCollector(ledger))
        ProcessCollector(registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"mediastinode_{name}", meaning, labels, registry=self.registry)


class _LedgerCollector(Collector):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def collect(self) -> Iterator[Metric]:
        series = GaugeMetricFamily("mediastinode_series", "Series in each state", labels=["state"])
        counts = count_states(self._ledger)
        for state in State:
            series.add_metric([state], counts[state])
        pending = GaugeMetricFamily(
            "mediastinode_pending_objects", "Objects that await delivery", labels=["destination"]
        )
        age = GaugeMetricFamily(
            "mediastinode_oldest_pending_seconds",
            "How long the oldest of them has waited",
            labels=["destination"],
        )
        for name, count, since in self._ledger.browse(
            "SELECT name, count(id), min(queued_at) FROM destinations"
            " LEFT JOIN deliveries ON destination = name AND state = ? GROUP BY name",
            DeliveryState.PENDING,
        ):
            pending.add_metric([name], count)
            age.add_metric([name], self._ledger.now() - since if count else 0)
        yield from (series, pending, age)
