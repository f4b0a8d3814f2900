"""From a command line, or from keywords, to a `Config`. Nothing runs until every word has been accepted."""

import difflib
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .config import (
    COMMANDS,
    OPTIONS,
    SWITCH_WORDS,
    Config,
    Several,
    UsageError,
    flag,
    options_of,
    switch,
    switch_or_path,
)

ALIASES = {"voc_data_dir": "data"}
HELP_WORDS = {"--help", "-h"}


def wants_help(words: Sequence[str]) -> bool:
    return not words or words[0] == "help" or bool(HELP_WORDS.intersection(words))


def dispatch(words: Sequence[str], functions: Mapping[str, Callable[..., Any]]) -> None:
    """Call the function of the command that the words name, with the inputs and with each option's text."""
    import fire

    command, *rest = words
    if command not in COMMANDS:
        raise UsageError(
            f"unknown command {command!r}; {hint(command, COMMANDS) or 'choose from ' + ', '.join(COMMANDS)}"
        )
    flags, inputs = spelled_out(command, rest)
    if inputs and command != "predict":
        raise UsageError(f"{command} takes only --option=value, not {inputs[0]!r}")

    @fire.decorators.SetParseFn(str)  # or `--env=2024_01` would arrive as the number 202401
    def call(**texts: str) -> None:
        functions[command](*inputs, **texts)  # fire would go on to call a result, such as a detector

    fire.Fire(call, flags)


def configured(command: str, options: Mapping[str, Any], inputs: Sequence[Any] = ()) -> Config:
    """From texts or from Python's values, which pass the same checks. None leaves an option at its default."""
    named = {option_name(command, flag(name)): value for name, value in options.items()}
    values = {name: value_of(name, value) for name, value in named.items() if value is not None}
    paths = (path for given in inputs for path in (given if isinstance(given, list | tuple) else [given]))
    return Config.of(inputs=tuple(map(os.fsdecode, paths)), **values)


def spelled_out(command: str, words: list[str]) -> tuple[list[str], list[str]]:
    """Each flag as `--name=text`, and the other words. Fire alone would give `--json` the file name that follows it."""
    flags: dict[str, str] = {}
    inputs: list[str] = []
    while words:
        word = words.pop(0)
        if word == "--":
            inputs, words = inputs + words, []
        elif not word.startswith("-"):
            inputs.append(word)
        else:
            typed, equals, text = word.partition("=")
            name = option_name(command, typed)
            if not equals:
                parser, follows = OPTIONS[name].metadata["parse"], bool(words) and not words[0].startswith("--")
                takes_next = follows and (parser is not switch or words[0].lower() in SWITCH_WORDS)
                text = words.pop(0) if takes_next else "true" if parser in (switch, switch_or_path) else ""
            if name == "data" and name in flags:
                raise UsageError("--data was given twice; join data sets with commas")
            flags[name] = f"--{name}={text}"
    return list(flags.values()), inputs


def option_name(command: str, typed: str) -> str:
    name = typed.lstrip("-").replace("-", "_").lower()
    name = ALIASES.get(name, name)
    if name in options_of(command):
        return name
    if name in OPTIONS:
        raise UsageError(
            f"{flag(name)} is an option of {', '.join(OPTIONS[name].metadata['commands'])}, not of {command}"
        )
    suggestion = hint(flag(name), map(flag, options_of(command)))
    raise UsageError(f"unknown option {typed}; {suggestion or f'see {command} --help'}")


def value_of(name: str, value: Any) -> Any:
    parse, listed = OPTIONS[name].metadata["parse"], isinstance(value, Iterable) and not isinstance(value, str)
    if listed and not isinstance(parse, Several):
        raise UsageError(f"{flag(name)} takes one value, not {value!r:.80}")
    try:
        return parse([str(part) for part in value] if listed else str(value))
    except ValueError as expected:
        raise UsageError(f"{flag(name)} needs {expected}, not {value!r}") from None


def hint(typed: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(typed, list(known), n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else ""


def shown_default(name: str) -> str:
    option = OPTIONS[name]
    return option.metadata["shown"] or str(option.default).lower()


def help_text(program: str, words: Sequence[str]) -> str:
    command = next((word for word in words if word in COMMANDS), None)
    if command is None:
        lines = [f"  {name:9}{meaning}" for name, meaning in COMMANDS.items()]
        return "\n".join(
            [f"usage: {program} COMMAND [--option=value ...]\n", *lines, f"\nSee {program} COMMAND --help."]
        )
    inputs = " FILE_OR_FOLDER ..." * (command == "predict")
    lines = [f"usage: {program} {command}{inputs} [--option=value ...]\n\n{COMMANDS[command]}\n"]
    for name in options_of(command):
        text = f"{flag(name):23}{OPTIONS[name].metadata['meaning']} [{shown_default(name)}]"
        lines.append(textwrap.fill(text, 110, initial_indent="  ", subsequent_indent=" " * 25, break_on_hyphens=False))
    return "\n".join(lines)
