"""Measure the tables of docs/performance.md, and write them there.

    python benchmarks/performance.py [speed.py large.py ...]

A comment above each table names the command that prints it. Without arguments all of them run, one
after another.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent
PAGE = DIRECTORY.parent / "docs" / "performance.md"
BLOCK = re.compile(r"<!-- table: (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def with_table(page: str, command: str, table: str) -> str:
    block = f"<!-- table: {command} -->\n\n{table.strip()}\n\n<!-- end -->"
    return BLOCK.sub(lambda old: block if old[1] == command else old[0], page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the beginnings of commands")
    only = tuple(parser.parse_args().only) or ""
    for command in BLOCK.findall(PAGE.read_text()):
        if command.startswith(only):
            table = subprocess.check_output(
                [sys.executable, *command.split()], cwd=DIRECTORY, text=True
            )
            print(table, flush=True)
            PAGE.write_text(with_table(PAGE.read_text(), command, table))


if __name__ == "__main__":
    main()
