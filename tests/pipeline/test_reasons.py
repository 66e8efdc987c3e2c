import pickle
import re
from pathlib import Path

from pipeline.reasons import Code, Refusal

ROOT = Path(__file__).parents[2]


def test_the_manual_explains_every_code_and_no_other():
    manual = (ROOT / "docs/reasons.md").read_text()
    assert sorted(re.findall(r"^\| `(\w+)` \| .+ \| .+ \|$", manual, re.MULTILINE)) == sorted(Code)


def test_every_code_is_used():
    files = [*ROOT.glob("pipeline/**/*.py"), *ROOT.glob("dicomnode/**/*.py")]
    used = {name for file in files for name in re.findall(r"\bCode\.(\w+)", file.read_text())}
    assert {code.name for code in Code} <= used


def test_a_refusal_crosses_process_boundaries():
    refusal = pickle.loads(pickle.dumps(Refusal(Code.NOT_CHEST, "No lungs.")))
    assert str(refusal) == "not_chest: No lungs."
