"""whynx run"""

from __future__ import annotations

import click

from whynx.cli.feeds import feed_arguments, feeds_for
from whynx.cli.output import print_rows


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
    from whynx.tools.run import run_session

    whynx.set_seed(seed)
    session = whynx.InferenceSession(model, whynx.SessionOptions(intra_op_num_threads=threads))
    outputs = run_session(session, feeds_for(session._loaded.model, inputs, dims, seed), names)
    print_rows(
        (
            (item.name, f"{item.type}{'' if item.shape is None else item.shape}", item.summary)
            for item in outputs
        ),
        indent=0,
    )
    if save:
        write_arrays(save, {output.name: output.value for output in outputs})
