from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from dicomnode.pathology import read_cohort, train_from_pathology
from dicomnode.results import Record, Revision, Source, read_record, write_csv, write_results
from dicomnode.results.map_store import save_maps
from dicomnode.results.record import write_record
from pipeline.measurement.features import FeatureStage
from pipeline.measurement.lesions import Outlined
from pipeline.measurement.masks import labelled_parts
from pipeline.options import Options
from pipeline.reasons import Code, Refusal
from tests.dicomnode.results.cases import (
    descendants,
    make_findings,
    make_scan,
    make_series,
    read_objects,
    value_of,
)

CLEAN = "case,node,pathology\nfirst,1,malignant\nfirst,2,benign\nsecond,1,benign\n"


def store(folder, findings, **source):
    folder.mkdir(parents=True)
    save_maps(folder, findings.maps)
    numbers = {node.id: 1 for node in findings.nodes}
    write_record(
        folder,
        Record(
            findings=findings,
            source=Source(**source),
            revision=Revision(),
            created=datetime(2000, 1, 1),
            image_numbers=numbers,
        ),
    )


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Nodes 1 to 4 lie in 4R, 7, 10L and 10L. "second" and "later" are one patient's."""
    root = tmp_path_factory.mktemp("cases")
    findings = make_findings(4)
    for number, name in enumerate(["first", "second", "later"], 1):
        nodes = [replace(n, features={"mark": 10.0 * number + n.id}) for n in findings.nodes]
        nodes[3] = replace(nodes[3], station="10L")
        store(
            root / "batch" / name,
            replace(findings, nodes=tuple(nodes)),
            series_instance_uid=f"1.2.{number}",
            accession_number=f"ACC{number}",
            patient_id=f"P{min(number, 2)}",
        )
    store(root / "plain", findings)
    return root


@pytest.fixture
def read(cases, tmp_path):
    def read_text(text):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_cohort(cases, tmp_path / "table.csv")

    return read_text


def results(cohort):
    return dict(zip(cohort.columns(["mark"]).values[:, 0], cohort.malignant, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.upper().replace(",", ";").replace("\n", "\r\n"),
        "Pathology, 2025\n\n" + CLEAN.replace(",", "\t") + "\t\t\n\n",
        "sep=;\n" + CLEAN.replace(",", " ; "),
        CLEAN.replace("benign", "benign,très petit").encode("cp1252"),
        CLEAN + CLEAN,
        CLEAN.replace("first", "\uff46irst").replace("benign", "Benign."),
        "Malignant?,Node ID,Accession number\n0,1.0,ACC2\nyes,#1,ACC1\nno,2,ACC1\n,3,ACC1\n",
        "case,station,pathology\n1.2.1,4 r,malignant\nP1,7,benign\nbatch\\second,4R,benign\n",
        "case,node,station,pathology\nfirst,1,4R,malignant\nfirst,,7,benign\nsecond,1,,benign\n",
        "case,node or station,result\nfirst,4R,M\nfirst,station 7,B\nsecond,1,B\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert results(read(text)) == {11: True, 12: False, 21: False}


def test_the_batch_table_with_one_more_column_is_a_pathology_table(cases, read, tmp_path):
    with (tmp_path / "nodes.csv").open("w", newline="") as stream:
        write_csv(stream, [("first", read_record(cases / "batch/first"))])
    lines = (tmp_path / "nodes.csv").read_text().splitlines()
    added = ["pathology", "benign", "", "", "malignant"]
    text = "\n".join(f"{line},{cell}" for line, cell in zip(lines, added, strict=True))
    assert results(read(text)) == {11: False, 14: True}


def test_scans_of_one_patient_are_grouped(read):
    first, second, later = read("case,node,result\nfirst,1,M\nsecond,1,B\nlater,1,M").patients
    assert first != second == later


def test_a_patient_column_joins_scans_with_different_ids(read):
    cohort = read("case,node,result,patient\nfirst,1,M,x\nsecond,1,B,X\nlater,1,M,")
    assert len(set(cohort.patients)) == 1


def test_a_patient_column_parts_scans_with_one_id(read):
    assert len(set(read("case,node,result,patient\nsecond,1,B,x\nlater,1,M,y").patients)) == 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("third,1,,benign", "no analysed case is called 'third'"),
        ("P2,1,,benign", "several cases; name one of the folders batch/later, batch/second"),
        ("first,9,,benign", r"node 9 matches no node of 'first', whose nodes are: 1 \(station 4R"),
        ("first,,5,benign", "station 5 matches no node"),
        ("first,2,4R,benign", "node 2 in station 4R matches no node"),
        ("first,,10L,benign", "several nodes of 'first'; give one of the ids 3 "),
        ("first,,4R,benign", "line 2 gives the same node the opposite result"),
        ("plain,1,,benign", "--features"),
        ("first,2,,atypical", "'atypical' is neither benign nor malignant"),
        ("first,,4X,benign", "'4X' is not one of the stations"),
        ("first,1.5,,benign", "'1.5' is not a node id"),
        ("first,,,benign", "needs a case, and a node or a station"),
    ],
)
def test_a_row_that_names_no_single_node_is_refused_by_its_line(read, row, cause):
    with pytest.raises(Refusal, match=f"line 3: .*{cause}") as refusal:
        read(f"case,node,station,pathology\nfirst,1,,malignant\n{row}\n")
    assert refusal.value.reason.code is Code.BAD_TABLE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs the columns"),
        (b"PK\x03\x04\xff\x00", "Save a workbook as CSV"),
        ("case,node,pathology\nfirst,1,\n", "no row with a result"),
        ("case,node,pathology,Pathology\n", "two columns"),
        ("case,node,pathology\nfirst,4R,M\nfirst,7,B\n", "7 may be a node or a station"),
        ("case,node,pathology\n" + "x,1,M\n" * 25, "and 5 more"),
    ],
)
def test_an_unusable_table_is_refused(read, text, cause):
    with pytest.raises(Refusal, match=cause):
        read(text)


def test_too_few_cases_leave_no_model(cases, tmp_path):
    (tmp_path / "table.csv").write_text(CLEAN)
    with pytest.raises(Refusal, match="Too few cases: 1 malignant"):
        train_from_pathology(cases, tmp_path / "table.csv", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def analysed(options, seed):
    """Four nodes, of which the even ones are mottled."""
    findings, scan = make_findings(4), make_scan(4)
    ids = findings.maps.nodes
    spread = np.where(np.isin(ids.array, (2, 4)), 45, 12)
    noise = np.random.default_rng(seed).normal(0, spread)
    scan = scan.with_array((scan.array + noise).astype(np.int16))
    stage, masks = FeatureStage.from_options(options), labelled_parts(ids)
    nodes = tuple(stage.describe(scan, Outlined(node, masks[node.id])) for node in findings.nodes)
    return scan, replace(findings, nodes=nodes, malignancy_model=stage.model_identity)


def test_cases_and_pathology_lead_to_an_sr_with_probabilities(tmp_path):
    rows = ["case,node,pathology"]
    for seed in range(5):
        store(tmp_path / f"cases/{seed}", analysed(Options(features=True), seed)[1])
        rows += [f"{seed},{node},{'benign' if node % 2 else 'malignant'}" for node in range(1, 5)]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    result = train_from_pathology(tmp_path / "cases", tmp_path / "table.csv", tmp_path / "model")

    scan, findings = analysed(Options(malignancy_model=tmp_path / "model"), seed=99)
    record = write_results(tmp_path / "out", findings, make_series(tmp_path / "ct", scan))
    (report,) = read_objects(tmp_path / "out", record, "sr")
    items = descendants(report, "Probability of cancer")
    percents = [float(item.MeasuredValueSequence[0].NumericValue) for item in items]
    assert [percent > 50 for percent in percents] == [False, True, False, True]
    assert value_of(items[0], "Algorithm Version") == result.model.identity
