"""The stations' names, values, zones, colours and codes. Light to import."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files

from pipeline.options import Side


@dataclass(frozen=True, kw_only=True)
class Station:
    name: str
    value: int  # in station maps
    zone: str
    side: Side | None
    description: str
    rgb: tuple[int, int, int]
    sct_code: str | None  # None for "12-14", which has no code of its own


STATIONS = {
    name: Station(
        name=name,
        value=row["value"],
        zone=row["zone"],
        side=Side(row["side"]) if "side" in row else None,
        description=row["description"],
        rgb=tuple(row["rgb"]),
        sct_code=row.get("sct"),
    )
    for name, row in tomllib.loads(files("templates").joinpath("stations.toml").read_text()).items()
}
BY_VALUE = {station.value: station for station in STATIONS.values()}
