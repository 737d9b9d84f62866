"""What users' type checkers make of the interface, each with its default settings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
USAGE = ROOT / "tests/static_types/usage.py"


def output_of(module, *arguments, cwd):
    # Without the last, pyright's launcher asks the network for its latest version.
    environment = os.environ | {"MYPYPATH": str(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", module, *arguments]
    run = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert run.returncode == 1, run.stdout + run.stderr
    return run.stdout


def mypy(folder):
    options = ["--follow-imports=silent", f"--cache-dir={os.devnull}", "--output=json"]
    reports = map(json.loads, output_of("mypy", *options, "usage.py", cwd=folder).splitlines())
    return {it["line"]: it["message"] for it in reports if it["severity"] == "error"}


def pyright(folder):
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    output = output_of("pyright", "--outputjson", "--pythonpath", sys.executable, cwd=folder)
    reports = json.loads(output)["generalDiagnostics"]
    return {it["range"]["start"]["line"] + 1: it["message"] for it in reports}


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_exactly_the_wrong_lines_are_errors(checker, tmp_path):
    source = USAGE.read_text()
    (tmp_path / "usage.py").write_text(source)
    lines = dict(enumerate(source.splitlines(), 1))
    wrong = {number for number, line in lines.items() if line.endswith("# wrong")}
    errors = checker(tmp_path)
    assert [(lines[number], errors[number]) for number in sorted(errors.keys() - wrong)] == []
    assert [lines[number] for number in sorted(wrong - errors.keys())] == []
