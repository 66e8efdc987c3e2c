import csv
import io
import json
import shutil
from dataclasses import fields, replace

import numpy as np
import pytest

from dicomnode.results import lesion_table, read_findings, read_record, write_csv
from pipeline.reasons import Code, Refusal


@pytest.fixture
def folder(written, tmp_path):
    for name in ("findings.json", "maps.npz"):
        shutil.copy(written("full").folder / name, tmp_path)
    return tmp_path


def rewrite(folder, change):
    document = json.loads((folder / "findings.json").read_text())
    change(document)
    (folder / "findings.json").write_text(json.dumps(document))


def csv_rows(*cases):
    write_csv(stream := io.StringIO(newline=""), iter(cases))
    return list(csv.DictReader(io.StringIO(stream.getvalue(), newline="")))


@pytest.mark.parametrize("name", ["zero", "full"])
def test_a_folder_reads_back_whole(name, written):
    case = written(name)
    record = read_record(case.folder)
    assert record == case.record
    for field in fields(record.findings.maps):
        read, kept = (getattr(r.findings.maps, field.name) for r in (record, case.record))
        np.testing.assert_array_equal(read.array, kept.array, strict=True)
        np.testing.assert_array_equal(read.grid.corners_lps_mm, kept.grid.corners_lps_mm)


def test_findings_json_has_the_published_fields(written):
    case = written("one")
    text = (case.folder / "findings.json").read_text()
    document = json.loads(text)
    assert (document["schema"], document["series_instance_uid"]) == (1, case.series.uid)
    assert (document["warnings"], document["masses"]) == ([], [])
    assert list(document["timings_s"]) == ["anatomy", "results"]
    expected = {
        "id": 1,
        "station": "4R",
        "side": "right",
        "zone": "upper",
        "short_axis_mm": 16.5,
        "long_axis_mm": 19.5,
        "volume_ml": 3.591,
        "centroid_lps_mm": list(case.record.findings.nodes[0].centroid_lps_mm),
        "confidence": 0.9,
        "recist": "target",
    }
    assert document["nodes"][0].items() >= expected.items()
    assert "features" not in text and "malignan" not in text


def test_fields_that_come_or_go_between_versions_do_no_harm(folder):
    def age(document):
        del document["follow_up"], document["nodes"][0]["origin"]
        document["nodes"][0]["added_later"] = 1

    rewrite(folder, age)
    assert read_findings(folder).follow_up is None


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "findings.json").unlink(), "findings.json"),
        (lambda folder: (folder / "findings.json").write_text("{"), "JSONDecodeError"),
        (lambda folder: (folder / "findings.json").write_text("[]"), "TypeError"),
        (lambda folder: (folder / "maps.npz").unlink(), "maps.npz"),
        (lambda folder: (folder / "maps.npz").write_bytes(b""), "EOFError"),
        (lambda folder: rewrite(folder, lambda d: d.update(schema=2)), "later version"),
        (lambda folder: rewrite(folder, lambda d: d.update(patient_id=["SECRET"])), "validation"),
    ],
)
def test_a_damaged_folder_is_refused_without_quoting_it(folder, damage, cause):
    damage(folder)
    with pytest.raises(Refusal, match=cause) as refusal:
        read_record(folder)
    assert refusal.value.reason.code is Code.UNREADABLE
    assert "SECRET" not in str(refusal.value)


def test_csv_has_a_row_for_each_lesion_and_every_feature(written):
    rows = csv_rows(*((name, written(name).record) for name in ("zero", "one", "full")))
    assert [(row["case"], row["kind"]) for row in rows] == [
        ("one", "node"),
        *[("full", "node")] * 3,
        ("full", "mass"),
    ]
    assert [row["glcm_correlation"] for row in rows] == ["", "-0.5", "-0.5", "-0.5", ""]
    assert (rows[2]["flags"], rows[3]["change_mm"]) == ("necrotic calcified", "-0.5")
    assert rows[4]["stations"] == "4R 7 10R 11R 12-14R"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1"])
def test_csv_text_never_runs_as_a_formula(text, written):
    record = written("one").record
    (row,) = csv_rows((text, replace(record, source=replace(record.source, patient_id=text))))
    assert row["case"] == row["patient_id"] == f"'{text}"


def test_the_table_shows_change_and_malignancy_only_where_there_are_some(written):
    plain, full = (lesion_table(written(name).record) for name in ("one", "full"))
    assert set(full.columns) - set(plain.columns) == {"Prior mm", "Change mm", "Malignancy"}
    first, _, small, _ = (dict(zip(full.columns, row.cells, strict=True)) for row in full.rows)
    assert (first["Change mm"], first["Series / image"]) == ("+5.5", "2 / 12")
    assert small["Size"] == "not enlarged"
