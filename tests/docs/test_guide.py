"""The guide's files, commands and Python, run in the order in which a reader meets them."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support.boards import need_board
from support.commands import facts

import edgeevo as ee

DOCS = Path(__file__).parents[2] / "docs"
BUDGETS = {"--seconds", "--steps", "--generations", "--total-episodes"}


def blocks(*pages):
    """The language and text of each code block."""
    for page in pages:
        yield from re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def guide_pages():
    index = (DOCS / "index.md").read_text(encoding="utf-8")
    pages = [DOCS / name for name in re.findall(r"\((guide/[\w-]+\.md)\)", index)]
    assert sorted(pages) == sorted(DOCS.glob("guide/*.md"))
    return pages


def run_commands(block, capsys):
    """What each command prints with --json. Those for real hardware are left out."""
    results = {}
    for line in block.replace("\\\n", "").splitlines():
        words = shlex.split(line)[1:]
        if words[0] in ("train", "run") and not BUDGETS & set(words):
            words += ["--generations", "3" if "gym:" in line else "40"]
        if "--port" not in words:
            results[line.removeprefix("edgeevo ")] = facts(capsys, *words)
    return results


def test_it_leads_from_a_new_plant_to_checked_firmware(capsys, monkeypatch, tmp_path):
    for board in ("stm32f4", "microbit"):
        need_board(board)
    monkeypatch.chdir(tmp_path)
    results, names = {}, {"ee": ee}
    for language, block in blocks(*guide_pages()):
        if file := re.match(r"# (\w+\.\w+)\n", block):
            Path(file[1]).write_text(block, encoding="utf-8")
        elif language == "sh":
            results |= run_commands(block, capsys)
        elif language == "python":
            exec(block, names)
            capsys.readouterr()
        elif language == "c" and shutil.which("gcc"):
            Path("control.c").write_text(block, encoding="utf-8")
            subprocess.run(["gcc", "-Wall", "-Werror", "-Ifirmware", "-c", "control.c"], check=True)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_controller.py"], check=True)

    assert results["check plant.py"]["vectorised"]
    assert results["check beam_ode.py"]["vectorised"]
    assert results["evaluate runs/heater --baselines"]["success"] > 0.9
    assert results["evaluate runs/robust --rate 40"]["success"] > 0.9
    fit = next(result for line, result in results.items() if line.startswith("identify"))
    assert fit["delay"] == 4 and abs(fit["parameters"]["gain"] - 4.5) < 0.1
    assert results["evaluate runs/fitted"]["success"] > 0.9
    slow_servo = "--with delay=3 --with lag=0.08"
    assert results[f"evaluate runs/ideal {slow_servo}"]["success"] < 0.5
    assert results[f"evaluate runs/robust {slow_servo}"]["success"] > 0.9
    exports = [result for line, result in results.items() if line.startswith("export")]
    assert [result["checked"] for result in exports] == [True] * 6
    tests = [result for line, result in results.items() if line.startswith(("hil", "run"))]
    assert [(result["passed"], result["mismatches"]) for result in tests] == [(True, 0)] * 5


def test_the_design_pages_own_method_trains_and_resumes(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (_, method), (_, commands), *_ = blocks(DOCS / "design.md")
    Path("cem.py").write_text(method, encoding="utf-8")
    first, resumed = run_commands(commands, capsys).values()
    assert (first["generations"], resumed["generations"]) == (10, 20)
    assert resumed["score"] > 400
