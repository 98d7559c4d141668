"""The templates and the style sheets agree."""

import re

from quantbench_frontend.rendering import STATIC


def test_every_class_in_a_template_has_a_style_or_a_script():
    code = "".join(x.read_text("utf-8") for x in STATIC.iterdir() if x.suffix in (".css", ".js"))
    classes = set()
    for template in (STATIC.parent / "templates").rglob("*.html"):
        markup = re.sub(r"\{\{.*?\}\}|\{%.*?%\}", " ", template.read_text("utf-8"))
        classes.update(" ".join(re.findall(r'class="([^"]*)"', markup)).split())

    assert "card" in classes
    assert classes - set(re.findall(r"\.([\w-]+)", code)) == set()
