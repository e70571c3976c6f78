import click

from cldnn.cli.output import json_option, print_json, print_table
from cldnn.storage import cache as disk


@click.command()
@click.option("--clear", is_flag=True, help="Delete every entry. Each is made again when it is needed.")
@json_option
def cache(clear: bool, as_json: bool) -> None:
    """Shows what the cache on disk holds, or clears it."""
    if clear:
        disk.trim(0)
    entries = disk.entries()
    sizes = {kind: [entry.nbytes for entry in entries if entry.kind == kind] for kind in disk.Kind}
    total = sum(entry.nbytes for entry in entries)
    if as_json:
        kinds = {kind: {"entries": len(own), "bytes": sum(own)} for kind, own in sizes.items()}
        print_json({"folder": str(disk.folder()), "bytes": total, "limit": disk.limit(), "kinds": kinds})
    else:
        rows = ((kind, f"{len(own):,}", f"{sum(own) / 1e6:,.1f}") for kind, own in sizes.items())
        print_table(["kind"], ["entries", "MB"], rows)
        click.echo(f"{total / 1e6:,.1f} MB of at most {disk.limit() / 1e6:,.0f}, in {disk.folder()}")
