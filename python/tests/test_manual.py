"""The examples in docs/python.md and docs/instrumenting.md."""

import re
import sys
from pathlib import Path

import pytest

from servers import serving
from support import python, run

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "python.md").read_text() + (DOCS / "instrumenting.md").read_text()
EXAMPLES = re.findall(r"^```python\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)
FILES = {code.split()[1]: code for code in EXAMPLES if code.startswith("# ")}


@pytest.mark.parametrize(
    "code",
    [code for code in EXAMPLES if code not in FILES.values()],
    ids=lambda code: str(EXAMPLES.index(code)),
)
def test_an_example_runs_without_a_warning(folder, code):
    assert python(code, SHMSTAT_SEGMENT=folder / "shop").stderr == ""


def test_the_shop_counts_and_its_tests_pass(folder, tmp_path):
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    with serving("gunicorn", "--chdir", tmp_path, "shop:app", SHMSTAT_SEGMENT=folder / "s") as shop:
        shop.order(5)
        assert shop.metrics()["orders_total{country=fr}"] == 5
    assert " 2 passed " in run(sys.executable, "-m", "pytest", "--shmstat", cwd=tmp_path).stdout
