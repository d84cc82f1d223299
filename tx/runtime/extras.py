"""The optional parts of an installation, which setup.cfg calls extras."""

import importlib.util

from tx.errors import UserError

# The modules by which one can tell that an extra is installed.
EXTRAS = {
    "ctranslate2": ("ctranslate2",),
    "formats": ("python_calamine", "translate"),
    "pictures": ("fontTools", "jinja2", "markupsafe", "matplotlib", "noto_cjk_sans_otc"),
    "postgres": ("psycopg",),
    "pretrained": ("huggingface_hub", "safetensors"),
    "word2vec": ("gensim",),
}


class MissingExtra(UserError):
    """A feature was asked for whose libraries are not installed."""


def require(extra: str, feature: str) -> None:
    """Stops unless the extra is installed. Call it before any long work, and import afterwards.

    `feature` begins the message, as in "A report".
    """
    if missing := [name for name in EXTRAS[extra] if importlib.util.find_spec(name) is None]:
        raise MissingExtra(
            f"{feature} needs tx's extra '{extra}' (not installed: {', '.join(missing)}). "
            f'In your clone of tx, run: pip install ".[{extra}]"'
        )
