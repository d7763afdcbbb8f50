"""The files of kasr's page, whose sources are in `web/`."""

from pathlib import Path
from typing import Literal


def files(use: Literal["export", "server"]) -> dict[str, Path]:
    """By name, the page's own files, and those that connect it to an exported model or to `kasr serve`."""
    package = Path(__file__).parent.parent
    # An editable install has no packaged copy: there the files lie beside the source.
    home = next(path for path in (package / "packaged_web", package.parent / "web") if path.is_dir())
    return {path.name: path for folder in ("page", use) for path in sorted((home / folder).glob("[!.]*"))}
