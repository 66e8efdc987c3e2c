"""How long the console's pages take with 100,000 series: `python -m benchmarks.console`.

One case is the phantom, really analysed; the others are copies of its row. The baseline is the
style sheet from the same server in the same run. Exits 1 if a page takes over 200 ms.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import httpx2

from dicomnode.console.accounts import Accounts, Role
from dicomnode.console.server import serve_console
from dicomnode.console.settings import ConsoleSettings
from dicomnode.job import run_job
from dicomnode.service.ledger import Ledger
from dicomnode.synthetic import ct_datasets
from pipeline.phantom import make_phantom
from tests.nodes import Bench

LIMIT_MS = 200
PASSWORD = "for this run only"
CASE = "/series/1/revisions/1"

Ask = Callable[[], httpx2.Response]


def multiply(ledger: Ledger, count: int) -> None:
    """Every 50th series has failed. Each has three deliveries and audit entries."""
    own = {
        "id": "n",
        "identity": "hex(randomblob(16))",
        "patient_id": "'P' || n",
        "search": "search || ' p' || n",
        "state": "iif(n % 50, state, 'failed')",
    }
    columns = [row["name"] for row in ledger.execute("PRAGMA table_info(series)")]
    values = ", ".join(own.get(column, column) for column in columns)
    with ledger.transaction():
        ledger.execute(
            "WITH RECURSIVE copies(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)"
            f" INSERT INTO series SELECT {values} FROM copies, (SELECT * FROM series WHERE id = 1)",
            count,
        )
        ledger.execute(
            "INSERT INTO deliveries (series_id, revision, destination, kind, path, state,"
            " queued_at, due_at) SELECT series.id, 1, 'pacs', value, '', 'delivered', 0, 0"
            """ FROM series, json_each('["seg", "sr", "colour_map"]')"""
        )
        ledger.execute(
            "INSERT INTO audit (at, actor, action, series_id, detail)"
            " SELECT 0, 'node', 'send', series_id, '' FROM deliveries"
        )


def requests_of(client: httpx2.Client, count: int) -> dict[str, Ask]:
    csrf = re.findall('name="csrf" content="(.*?)"', client.get("/").text)[0]
    client.headers["x-csrf-token"] = csrf
    opened = client.post(f"{CASE}/preview", json={}).raise_for_status().json()  # loads the scan
    z = opened["first"] + len(opened["images"]) // 2
    edits = [{"kind": "set_tumor_side", "side": "left"}]

    def search(words: str) -> httpx2.Response:
        return client.post("/search", data={"csrf": csrf, "words": words})

    return {
        "style sheet (baseline)": partial(client.get, "/static/console.css"),
        "worklist": partial(client.get, "/"),
        "worklist, last page": partial(client.get, f"/?page={count // 50}"),
        "worklist, problems": partial(client.get, "/?show=trouble"),
        "search, one match": partial(search, f"p{count - 1}"),
        "search, all match": partial(search, "synthetic phantom"),
        "case": partial(client.get, "/series/1"),
        "slice with overlays": partial(client.post, f"{CASE}/slice", json={"z": z}),
        "preview of an edit": partial(client.post, f"{CASE}/preview", json={"edits": edits}),
        **{
            path: partial(client.get, path) for path in ("/node", "/training", "/audit", "/metrics")
        },
    }


def median_ms(ask: Ask, repeats: int) -> float:
    times_s = []
    for _ in range(repeats):
        started = time.perf_counter()
        ask().raise_for_status()
        times_s.append(time.perf_counter() - started)
    return 1000 * statistics.median(times_s)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Bench(Path(folder), run_job)) as bench:
        bench.analyse(ct_datasets(make_phantom().ct))
        multiply(bench.ledger, options.series)
        Accounts(Path(folder)).add_person("Benchmark", Role.ADMIN, PASSWORD)
        with (
            redirect_stdout(StringIO()),  # the token
            serve_console(bench.node, ConsoleSettings(port=0)) as port,
            httpx2.Client(
                base_url=f"http://127.0.0.1:{port}",
                follow_redirects=True,
                trust_env=False,
                timeout=300,
            ) as client,
        ):
            client.post("/login", data={"name": "Benchmark", "password": PASSWORD})
            asks = requests_of(client, options.series)
            times_ms = {name: median_ms(ask, options.repeats) for name, ask in asks.items()}
    baseline_ms = next(iter(times_ms.values()))
    print(f"{options.series:,} series, median of {options.repeats}")
    for name, ms in times_ms.items():
        print(f"{name:24} {ms:6.0f} ms {ms / baseline_ms:6.1f} x baseline")
    return int(max(times_ms.values()) > LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
