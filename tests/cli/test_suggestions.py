"""Every setting and command that a message suggests works when it is pasted into a shell."""

import ast
import json
import re
import shlex
import subprocess
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from pipeline.cli.arguments import Parser
from pipeline.cli.hydra.overrides import parse_setting
from pipeline.cli.main import COMMANDS
from pipeline.config.settings import Settings, validate_settings
from pipeline.wording import command, setting
from tests.analysis.support import all_found, found
from tests.analysis.test_findings import FAULTS
from tests.analysis.test_hacks import HACKS
from tests.support import ROOT, decisions, record, refusal, write_jsonl

KEY = "(?:" + "|".join(map(re.escape, sorted(Settings.dotted_keys(), key=len, reverse=True))) + ")"
SHELL_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'"`])+"""
SETTING = re.compile(rf"""(?<![^\s`(])(?<!Policy\()(?=['"]?\+*{KEY}(?:=|\.[^=\s]+=)){SHELL_WORD}""")
COMMAND = re.compile(rf"\badmit (?:{'|'.join(COMMANDS)})(?: {SHELL_WORD})+")
# What stands for a value that is filled in when the message is made.
FILLED_IN = "\0"
AWKWARD = 'it\'s "$HOME" `a` (é, b)=[c]* ${d}; #'


def pasted(text):
    """The words that a program gets from this text in bash. A pattern that matches no file is an error, as in zsh."""
    script = f"shopt -s failglob; printf '%s\\0' {text}"
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]


def settings_in(message):
    """The settings in a message, each without the punctuation that follows it."""
    return [each.rstrip(".,;:)") for each in SETTING.findall(message)]


@cache
def texts_in_the_source():
    """Every string in the product but its docstrings, with its place."""
    texts = []
    for path in sorted((ROOT / "pipeline").rglob("*.py")):
        skipped = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Expr):
                skipped.add(node.value)
            elif isinstance(node, ast.JoinedStr):
                skipped.update(node.values)
                parts = (part.value if isinstance(part, ast.Constant) else FILLED_IN for part in node.values)
                texts.append((f"{path.name}:{node.lineno}", "".join(parts)))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
                texts.append((f"{path.name}:{node.lineno}", node.value))
    return texts


def why_it_fails(suggested):
    key, _, value = suggested.partition("=")
    if FILLED_IN in value and key not in ("groups.size", "groups.min_size", "staleness.max_lag"):
        return "only a number may be filled in; build it with wording.setting"
    suggested = f"{key.replace(FILLED_IN, 'reward')}={value.replace(FILLED_IN, '1')}"
    if shlex.quote(suggested) != suggested:
        return "a shell would change it; build it with wording.setting"
    try:
        for override in parse_setting(suggested, sweeping=True):
            config = OmegaConf.create({"measures": ["repetition"], "reward": {"weights": {"a": 1}}})
            override.apply_to(config)
            validate_settings(OmegaConf.to_container(config))
    except ValueError as error:
        return str(error)
    return None


def test_every_setting_that_is_written_out_in_a_message():
    # One at the very start of an f-string is the setting that the message is about, as the user gave it.
    written = [
        (place, suggested)
        for place, text in texts_in_the_source()
        for suggested in settings_in(text)
        if not suggested.endswith("=") and not (text.startswith(suggested) and FILLED_IN in text)
    ]
    assert len(written) > 50
    faults = [f"{place}: {each!r}: {why_it_fails(each)}" for place, each in written if why_it_fails(each)]
    assert not faults, "\n".join(faults)


class Parsed(Exception):
    pass


def test_every_command_that_is_written_out_in_a_message(monkeypatch):
    def stop_after(parse):
        def parse_and_stop(parser, arguments):
            parse(parser, arguments)
            raise Parsed

        return parse_and_stop

    for method in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(Parser, method, stop_after(getattr(Parser, method)))
    written = [(place, each) for place, text in texts_in_the_source() for each in COMMAND.findall(text)]
    assert len(written) > 15
    for place, suggested in written:
        assert FILLED_IN not in suggested, f"{place}: build it with wording.command"
        _, name, *arguments = pasted(suggested)
        with pytest.raises(Parsed):
            import_module(f"pipeline.cli.commands.{name}").main(arguments)


@pytest.mark.parametrize("text", [AWKWARD, "it's", "a!b", "a\\b'", "~", "-x", "null x", "[a]", "1e3"])
def test_any_text_survives_the_shell_and_the_parser(text):
    assert pasted(command("sql", text)) == ["admit", "sql", text]
    for key, value in (("output.dir", f"runs/{text}"), ("input.keep", ["a", text]), (f"input.endings.{text}", "done")):
        (argument,) = pasted(setting(key, value))
        (override,) = parse_setting(argument, sweeping=False)
        config = OmegaConf.create()
        override.apply_to(config)
        assert json.dumps(value) in json.dumps(OmegaConf.to_container(config, resolve=True))
        assert override.key == key


SOLVED = record(1, "TIMEOUT", output_tokens=9)
# Records and settings that get a suggestion, and the start of the one to take. The first record then trains.
SITUATIONS = {
    "an unknown reason": ([record(1, AWKWARD)] * 2, ["train_on_error=true"], "input.endings"),
    "no reason": ([record(1, None)] * 2, [], "input.default_reason"),
    "a field that isn't kept": (
        [record(**{"a (é)": 1, "b": 1})],
        ["input.keep=b", 'where="a (é)" = b'],
        "input.keep",
    ),
    "a measure that is off": (
        [record(messages=[])],
        ["measures=turns", "rules.a=turns = 0", "rules.b=tool_calls = 0"],
        "measures",
    ),
    "a bonus": ([record(error="it's")], ["penalty.terms.a=if(error = 'it''s', -1, 0)"], "penalty.terms"),
    "a solved timeout": ([SOLVED], [], "input.endings"),
    "timeouts with no grade too": (
        [record(1, "it's late"), record(None, "it's late")],
        ["input.endings.it's late=timeout"],
        "input.ending_when",
    ),
    "timeouts by a predicate": (
        [record(output_tokens=9), record(None, output_tokens=9)],
        ["input.ending_when.timeout=output_tokens > 5", "input.ending_when.done=output_tokens = 1"],
        "input.ending_when",
    ),
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_a_runs_suggestion_does_what_it_says(cli, situation):
    records, given, wanted = SITUATIONS[situation]
    write_jsonl("in.jsonl", records)
    first = cli("run", "input.path=in.jsonl", *given)
    assert first.code != 0
    suggested = [each for each in settings_in(first.out + first.err) if each.lstrip("'\"+").startswith(wanted)]
    assert cli("run", "input.path=in.jsonl", "output.dir=out", *given, *pasted(" ".join(suggested))).code == 0
    assert decisions("out")["decision"][0] == "admitted"
    assert not decisions("out")["counts_as_failure"].any()


def test_a_path_that_is_given_without_its_key(cli):
    write_jsonl(f"{AWKWARD}/in.jsonl", [record()])
    (suggested,) = settings_in(refusal(cli("run", AWKWARD.replace("=", ""))))
    Path(AWKWARD).rename(AWKWARD.replace("=", ""))
    assert cli("run", *pasted(suggested)).code == 0


def run_commands_in(cli, printed):
    """Paste each line that is a command. `admit view` would serve until it is stopped."""
    lines = re.findall(r"^\s*(?:Next)?\s+(admit .*)$", printed, re.MULTILINE)
    for _, name, *arguments in map(pasted, lines):
        assert Path(arguments[0]).is_dir()
        assert name == "view" or cli(name, *arguments).code == 0
    return len(lines)


@pytest.mark.parametrize("folder", [AWKWARD, "-x"])
@pytest.mark.parametrize("arguments", [["run"], ["sweep", "batch.size=1,2"]])
def test_the_next_commands(cli, folder, arguments):
    write_jsonl("in.jsonl", [record(0), record(1)])
    assert (
        run_commands_in(cli, cli(*arguments, "input.path=in.jsonl", f"output.dir={folder.replace(',', '')}").out) == 3
    )


FINDINGS = {code: FAULTS[code][0] for code in FAULTS if "_limit" not in code} | HACKS


@pytest.mark.parametrize("code", FINDINGS)
def test_the_settings_and_commands_of_each_finding(cli, code):
    write_jsonl(f"-{AWKWARD}.jsonl", FINDINGS[code])
    given = (f"input.path=-{AWKWARD}.jsonl", "output.payload=false")
    cli("run", *given, f"output.dir={AWKWARD}")
    (finding,) = (each for each in all_found(AWKWARD) if each.code == code)
    assert run_commands_in(cli, f"  {finding.command}") == (finding.command is not None)
    suggested = pasted(" ".join(settings_in(finding.next_step)) or "batch.size=1")
    assert cli("run", *given, "output.dir=again", *suggested).code == 0
    if code in ("errors_at_the_budget", "solved_timeouts"):
        assert code not in found("again")


def test_a_reason_of_several_lines_can_be_given_an_ending(cli):
    write_jsonl("in.jsonl", [record(reason="gave up:\n\tno context")] * 2)
    (suggested,) = settings_in(refusal(cli("run", "input.path=in.jsonl", "output.dir=out")))
    cli("run", "input.path=in.jsonl", "output.dir=out", *pasted(suggested))
    assert decisions("out")["decision"].to_list() == ["error"] * 2
