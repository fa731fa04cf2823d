"""Writes the tables of keys in configuration.md from the settings' definitions: python docs/key_tables.py"""

import re
from pathlib import Path

from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.cli.help import meaning, shown_default

PAGE = Path(__file__).with_name("configuration.md")


def table(command: str) -> str:
    """Sections and keys that an earlier command has too are only named."""
    keys = COMMANDS[command].keys()
    del keys["overwrite"]
    lines = []
    for other in list(COMMANDS)[: list(COMMANDS).index(command)]:
        theirs = COMMANDS[other].keys()
        shared = [name for name, key in keys.items() if theirs.get(name) == key]
        if shared:
            whole = {name.partition(".")[0] for name in shared} - {
                name.partition(".")[0] for name in theirs if name not in shared
            }
            names = dict.fromkeys(
                re.sub(r"\..*", ".*", name) if name.partition(".")[0] in whole else name for name in shared
            )
            lines += [
                f"As in [`rnnlm-{other}`](#rnnlm-{other}): {', '.join(f'`{name}`' for name in names)}.",
            ]
            keys = {name: key for name, key in keys.items() if name not in shared}
    lines += [""] * bool(lines) + ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, key in keys.items():
        default = shown_default(key)
        lines.append(f"| `{name}` | {f'`{default}`' if default else ''} | {meaning(name, key)} |")
    return "\n".join(lines)


def with_tables(page: str) -> str:
    def replaced(found: re.Match[str]) -> str:
        return f"<!-- keys of {found[1]} -->\n{table(found[1])}\n<!-- end -->"

    return re.sub(r"<!-- keys of (\w+) -->.*?<!-- end -->", replaced, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
