"""Shows the doctests at the end of a docstring as code, in the API reference."""

import re

import griffe


class Doctests(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            fenced = re.sub(
                r"^>>>.*", r"```pycon\n\g<0>\n```", obj.docstring.value, flags=re.M | re.S
            )
            obj.docstring.value = fenced
