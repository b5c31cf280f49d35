"""The manual's commands work and print what it shows, its links lead somewhere, and its references are current."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trainer_sync
from docs import transcripts
from tests.support import ROOT, cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")], ids=page_id)
def test_the_commands_of_a_page_work(page, standin):
    shutil.copytree(ROOT / "examples", "examples")
    for scenario in ("paced", "diverged", "basic"):
        shutil.copytree(ROOT / "tests/data/live" / scenario / "output", f"outputs/{scenario}")
    shutil.copytree(ROOT / "tests/data/releases/mlflow-2.22.5/mlruns", "mlruns")
    for meta in Path("mlruns").glob("*/*/meta.yaml"):  # git keeps no empty folder
        (meta.parent / "artifacts").mkdir(exist_ok=True)
    if "old-project" in page.read_text(encoding="utf-8"):
        assert trainer_sync.push(ROOT / "tests/data/rich/wandb", "wandb:old-project", all=True).ok

    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in blocks(page, "sh", "python"):
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"


def test_commands_that_cannot_run_here_use_real_options_and_targets():
    lines = [line for page in PAGES for _, code in blocks(page, "bash") for line in code.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith(("trainer-sync ", "make "))]
    assert len(commands) > 8
    helps = {verb: cli(verb, "--help").stdout for verb in {verb for program, verb, *_ in commands if program != "make"}}
    for program, verb, *words in commands:
        if program == "make":
            assert f"\n{verb}:" in (ROOT / "Makefile").read_text()
        else:
            assert all(word in helps[verb] for word in words if word.startswith("--"))


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_links_lead_to_files_and_headings_and_the_readme_names_every_page():
    links = [
        (page, page.parent / (path or page.name), anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    ]
    assert [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []
    assert set(PAGES[1:]) <= {target for page, target, _ in links if page == PAGES[0]}


@pytest.mark.slow
@pytest.mark.parametrize(("script", "page"), [("make_reference.py", "commands.md"), ("make_api.py", "api.md")])
def test_a_reference_is_current(script, page):
    made = subprocess.run([sys.executable, ROOT / "docs" / script], capture_output=True, text=True, check=True)
    assert made.stdout.split() == (ROOT / "docs/reference" / page).read_text(encoding="utf-8").split(), (
        "run `make docs`"
    )


@pytest.mark.heavy
@pytest.mark.parametrize("page", transcripts.pages(), ids=page_id)
def test_a_page_shows_what_its_commands_print(page):
    assert transcripts.refreshed(page) == page.read_text(encoding="utf-8"), "run `make docs`"
