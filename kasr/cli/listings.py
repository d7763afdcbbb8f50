"""`kasr plugins` and `kasr recipes`."""

import click

from kasr import registry


@click.command()
def plugins() -> None:
    """List the installed plugins."""
    for kind in registry.KINDS:
        click.echo(f"{kind}:")
        for entry in registry.entries(kind):
            click.echo(f"  {entry.name:<16} {entry.owner} {entry.version}")


@click.command()
@click.argument("name", required=False)
def recipes(name: str | None) -> None:
    """List the packaged recipes, or print one."""
    from kasr.io import storage
    from kasr.recipe import find_recipe, packaged_recipes

    if name:
        click.echo(storage.read_text(find_recipe(name)), nl=False)
        return
    for stem, path in packaged_recipes().items():
        summary = storage.read_text(path).partition("\n")[0].removeprefix("# ")
        click.echo(f"{stem:<24} {summary}")
