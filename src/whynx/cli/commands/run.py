"""whynx run"""

from __future__ import annotations

import click

from whynx.cli.feeds import announce, feed_arguments


@click.command("run")
@click.argument("model")
@feed_arguments
@click.option("-o", "--save", metavar="OUT.npz", help="Write the outputs to this file.")
@click.option(
    "--output",
    "names",
    multiple=True,
    metavar="NAME",
    help="A value to return, inner ones too. May be repeated.",
)
@click.option(
    "--threads", type=click.IntRange(min=0), default=0, metavar="N", help="The default is one a core."
)
def command(
    model: str,
    inputs: tuple[str, ...],
    dims: dict[str, int],
    seed: int,
    save: str | None,
    names: tuple[str, ...],
    threads: int,
) -> None:
    """Run a model and sum up its outputs.

    MODEL is a file, or hf://OWNER/REPO/FILE. INPUTS are .npz, .json, .pb, .safetensors or .pkl files,
    NAME=FILE.npy, or a test_data_set folder. With none, they are made up from a seed.
    """
    import whynx
    from whynx.formats import write_arrays
    from whynx.tools.inputs import gather_feeds
    from whynx.tools.run import run_session

    whynx.set_seed(seed)
    session = whynx.InferenceSession(model, whynx.SessionOptions(intra_op_num_threads=threads))
    feeds = gather_feeds(session._loaded.model, inputs, dims, seed)
    announce(feeds)
    outputs = run_session(session, feeds.values, names)
    rows = [
        (
            repr(output.name)[1:-1],
            f"{output.type}{'' if output.shape is None else output.shape}",
            output.summary,
        )
        for output in outputs
    ]
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    for name, kind, summary in rows:
        click.echo(f"{name:<{widths[0]}}  {kind:<{widths[1]}}  {summary}")
    if save:
        write_arrays(save, {output.name: output.value for output in outputs})
