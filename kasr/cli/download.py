"""`kasr download`."""

import click


@click.command()
@click.argument("corpora", nargs=-1, required=True, metavar="CORPUS[:SPLIT]...")
@click.option("--mirror", metavar="URL", envvar="KASR_MIRROR", help="Fetch the same file names from here.")
def download(corpora: tuple[str, ...], mirror: str | None) -> None:
    """Download corpora into $KASR_DATA.

    An interrupted download resumes when the command is run again.
    """
    from kasr.data import download as downloads

    for source in corpora:
        click.echo(f"{source}: {downloads.download(source, mirror)}")
