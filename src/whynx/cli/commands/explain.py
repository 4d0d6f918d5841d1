"""whynx explain"""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from whynx.cli.output import FAULT, json_option, paint, print_heading, print_json, print_rows


@click.command("explain")
@click.argument("words", metavar="[CODE | 'MESSAGE' | -]", nargs=-1)
@json_option
@click.pass_context
def command(ctx: click.Context, words: tuple[str, ...], as_json: bool) -> None:
    """Explain one of whynx's codes, or another runtime's message.

    With - the message is read from standard input. With nothing, the codes are listed.
    """
    from whynx.tools.explain import Page, Recognised, explain, pages

    text = sys.stdin.buffer.read().decode(errors="replace") if words == ("-",) else " ".join(words)
    found: Sequence[Page | Recognised] = explain(text) if words else pages()
    if as_json:
        print_json(found)
    elif not words:
        print_rows(((page.code, page.title) for page in pages()), indent=0)
    elif not found:
        click.echo(
            "that is neither a code of whynx nor a message that it knows\n"
            "  `whynx explain` lists the codes; `whynx check MODEL INPUTS` finds the fault itself",
            err=True,
        )
    else:
        for number, item in enumerate(found):
            click.echo("\n" * bool(number), nl=False)
            if isinstance(item, Page):
                print_heading(f"{item.code}: {item.title}")
                click.echo(f"\n{item.text.rstrip()}")
                continue
            print_heading(item.meaning)
            codes = [f"whynx explain {' '.join(item.codes)}"] if item.codes else []
            for label, lines in (("likely", item.causes), ("run next", item.commands), ("read", codes)):
                for row, line in enumerate(lines):
                    click.echo(f"  {paint(('' if row else label).ljust(9), 'label')} {line}")
    if not found:
        ctx.exit(FAULT)
