"""Sphinx settings. The sources are the repository's own pages, so their links work in both places:

sphinx-build -W -c docs . build/docs
"""

from importlib.metadata import version as installed

project = "numpyro_bnp"
release = version = installed("numpyro-bnp")
root_doc = "index"
include_patterns = ["*.md", "docs/*.md", "notebooks/*.ipynb"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks hold their outputs, and CI runs them
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True}
