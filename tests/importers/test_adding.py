"""Adding an importer takes one file, in Admit or in another package."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from pipeline.sources.importers import registry, tools
from tests.support import ROOT, refusal, write_jsonl

# The example that the docs give.
EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)[1]
GAMES = [{"game": "g1", "puzzle": "maze", "outcome": "won"}, {"game": "g2", "puzzle": "maze", "outcome": "crashed"}]


@pytest.fixture(autouse=True)
def forget_importers():
    def forget():
        for cached in (registry.all_importers, registry.extensions, registry.record_lists):
            cached.cache_clear()
        for name in ("arena_importer", f"{tools.__name__}.arena"):
            sys.modules.pop(name, None)

    forget()
    yield
    forget()


def install(monkeypatch, source, target="arena_importer:IMPORTER"):
    metadata = Path("site/arena-1.0.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: arena\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[admit.importers]\narena = {target}\n")
    Path("site/arena_importer.py").write_text(source)
    monkeypatch.syspath_prepend(Path("site").resolve())


def test_a_module_in_the_folder_is_found(run, monkeypatch, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/arena.py").write_text(EXAMPLE)
    monkeypatch.setattr(tools, "__path__", [*tools.__path__, str(tmp_path / "more")])
    assert run(write_jsonl("games.jsonl", GAMES)).column("decision") == ["admitted", "error"]


@pytest.mark.parametrize("target", ["arena_importer:IMPORTER", "arena_importer:Arena"])
def test_another_package_adds_one_through_an_entry_point(run, monkeypatch, target):
    install(monkeypatch, EXAMPLE, target)
    write_jsonl("in/night.games", [*GAMES, {"game": "g3"}])
    for settings in ([], ["input.format=arena"]):
        result = run("in", *settings)
        assert result.column("decision") == ["admitted", "error", "invalid"]
        assert result.manifest["inputs"][0]["format"] == "arena"


@pytest.mark.parametrize(("source", "cause"), [("import no_such_module", "no_such_module"), ("IMPORTER = 7", "not an")])
def test_a_broken_one_is_refused_by_its_package_s_name(cli, monkeypatch, source, cause):
    install(monkeypatch, source)
    message = refusal(cli("run", f"input.path={write_jsonl('games.jsonl', GAMES)}"))
    assert "package arena" in message
    assert cause in message


def test_records_are_not_fetched_without_the_importer_that_read_them(cli, monkeypatch):
    install(monkeypatch, EXAMPLE)
    cli("run", f"input.path={write_jsonl('games.jsonl', GAMES)}", "output.dir=out", "output.payload=false")
    shutil.rmtree("site/arena-1.0.dist-info")
    registry.all_importers.cache_clear()
    assert "needs the importer arena" in refusal(cli("sql", "out", "select * from records"))
