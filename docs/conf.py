"""`make docs` builds these pages as a site, in build/docs."""

from dataclasses import fields

from tenon.settings import Settings
from tenon.settings.declaring import declared_in, plain, usual_value

project = html_title = "Tenon"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"


def has_hyperparameters(thing):
    return isinstance(thing, type) and issubclass(thing, Settings)


def list_hyperparameters(app, what, name, thing, options, lines):
    """From their declarations, which the command line's help also comes from."""
    if has_hyperparameters(thing) and not name.startswith("tenon.extend"):
        for each in sorted(declared_in(thing), key=lambda each: each.name):
            lines += [
                "",
                f"``{each.name}={plain(each.default)}``",
                f"    {each.metadata['meaning']}"
                + f" (usually ``{plain(usual_value(each))}``)" * ("usual" in each.metadata),
            ]


def shorten_signature(app, what, name, thing, options, signature, returns):
    if has_hyperparameters(thing):
        positional = [each.name for each in fields(thing) if not each.kw_only]
        return f"({', '.join([*positional, '**hyperparameters'])})", None
    return None


def setup(app):
    app.connect("autodoc-process-docstring", list_hyperparameters)
    app.connect("autodoc-process-signature", shorten_signature)
