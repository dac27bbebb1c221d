"""Build the manual with: sphinx-build --fail-on-warning docs build/manual"""

import estimand

project, release = "estimand", estimand.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["examples", "templates"]
templates_path = ["templates"]
html_theme, html_title, html_show_copyright = "furo", "estimand", False

myst_heading_anchors = 3
default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
# Types are prose, and their words would otherwise link to whatever has the same name.
napoleon_use_param = napoleon_use_rtype = False
# The packages export what their modules define.
autosummary_ignore_module_all = False
