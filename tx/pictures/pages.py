"""Fills a template into one page that needs nothing else."""

import base64
from typing import Any

import jinja2

from tx.config.setting import shown
from tx.pictures.fonts import web_font

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tx.pictures"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["shown"] = shown
_TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False}  # So the font sees the text.


def page(template: str, title: str, **values: Any) -> str:
    body = _TEMPLATES.get_template(template).render(title=title, **values)
    font = web_font(title + body)
    encoded = font and base64.b64encode(font).decode()
    return _TEMPLATES.get_template("page.html").render(title=title, body=body, font=encoded)
