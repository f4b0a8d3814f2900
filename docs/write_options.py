"""Rewrite options.md from the options' definitions: `python docs/write_options.py`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from utils.options.config import COMMANDS, OPTIONS, flag
from utils.options.flags import shown_default

INTRODUCTION = """# Commands and options

`python train.py COMMAND --help` lists a command's own options. Hyphens and underscores are alike, a switch takes
`true` or `false` or stands alone, and a list has commas. Nothing runs until the whole line has been accepted.
"""


def page():
    lines = [INTRODUCTION, "| Command | Does |", "| --- | --- |"]
    lines += [f"| `{name}` | {meaning} |" for name, meaning in COMMANDS.items()]
    lines += ["", "| Option | Meaning | Default | Commands |", "| --- | --- | --- | --- |"]
    for name, option in OPTIONS.items():
        cells = (
            f"`{flag(name)}`",
            option.metadata["meaning"],
            shown_default(name),
            ", ".join(option.metadata["commands"]),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("options.md").write_text(page())
