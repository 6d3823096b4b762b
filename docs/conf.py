"""Sphinx's settings for `make docs`. Its source is the whole clone, so links work there as on the site."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import typer
from docutils import nodes
from sphinx.addnodes import download_reference
from sphinx.application import Sphinx
from torch import nn

import unbraid
from unbraid.cli.commands import app as commands

project = "unbraid"
release = unbraid.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "notebooks/*.ipynb"]
exclude_patterns = [".*", "**/.*", "build"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]

html_theme = "furo"
html_title = f"unbraid {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["site.css"]
smartquotes_action = "D"  # dashes alone, so that a quoted value can be copied

myst_enable_extensions = ["amsmath", "dollarmath"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # `make notebooks` stores their outputs

default_role = "literal"
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_param = False
toc_object_entries_show_parents = "hide"


def skip_libraries(app: Sphinx, what: str, name: str, member: object, skip: bool, options: object) -> bool:
    """Leave out the methods that a class inherits from torch, Pyro or scikit-learn."""
    member = getattr(member, "fget", member)
    foreign = not str(getattr(member, "__module__", "")).startswith("unbraid")
    return skip or (foreign and callable(member))


def keep_formulas(
    app: Sphinx, what: str, name: str, thing: object, options: object, lines: list[str]
) -> None:
    """Show an indented block between a docstring's paragraphs as it is written, and |x| as no markup."""
    for at, line in enumerate(lines):
        if not line.startswith(" "):
            lines[at] = re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or r"\|", line)
    for at in reversed(range(2, len(lines))):
        after_paragraph = lines[at - 2][:1].strip() and not lines[at - 1]
        if after_paragraph and lines[at].startswith(" ") and not lines[at - 2].endswith("::"):
            lines[at:at] = ["::", ""]


def drop_torch_note(
    app: Sphinx, what: str, name: str, thing: object, options: object, lines: list[str]
) -> None:
    """A `forward` that leaves the telling to its class would show torch's advice to subclassers."""
    if name.endswith(".forward") and inspect.getdoc(thing) == inspect.getdoc(nn.Module.forward):
        lines[:] = ["Called as the class describes.", ""]


def describe(command: Any, name: str) -> Iterator[str]:
    """Markdown for a command and those under it, with a table for each group of its `--help`."""
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from describe(inner, f"{name} {word}")
        return
    groups = defaultdict(list)
    for parameter in command.params:
        text = re.sub(r"--[\w-]+", r"`\g<0>`", parameter.help or "")
        if parameter.param_type_name == "argument":
            group = "Arguments"
            spelling = parameter.metavar or parameter.name.upper()
        else:
            group = parameter.rich_help_panel or "Options"
            spelling = ", ".join([*parameter.opts, *parameter.secondary_opts]) + f" {parameter.metavar or ''}"
        if parameter.required:
            text += " Required."
        elif parameter.default is not None and parameter.default is not False:
            text += f" The default is `{parameter.default}`."
        groups[group].append(f"| `{spelling.strip()}` | {text} |")
    yield f"## {name}\n\n{inspect.cleandoc(command.help)}\n"
    for group, rows in groups.items():
        yield "\n".join([f"| {group} | Meaning |", "| --- | --- |", *rows, ""])


def add_flags(app: Sphinx, page: str, source: list[str]) -> None:
    """Fill the command line's reference page."""
    if page == "docs/reference/commands":
        source[0] = "\n".join([source[0], *describe(typer.main.get_command(commands), "unbraid")])


def link_notebook(app: Sphinx, tree: nodes.document) -> None:
    """Offer a notebook's file below the title of its page."""
    source = app.env.doc2path(app.env.docname)
    if source.suffix == ".ipynb":
        link = download_reference("", "", nodes.literal(text=source.name), reftarget=source.name)
        section = next(tree.findall(nodes.section))
        section.insert(1, nodes.paragraph("", "To run this notebook, download ", link, nodes.Text(".")))


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_libraries)
    app.connect("autodoc-process-docstring", keep_formulas, priority=400)  # before napoleon
    app.connect("autodoc-process-docstring", drop_torch_note)
    app.connect("source-read", add_flags)
    app.connect("doctree-read", link_notebook, priority=400)  # before the downloads are collected
