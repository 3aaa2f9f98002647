import jinja2
import jinja2.meta
import jinja2.sandbox

PAGES = {
    "base": "<h1>{% block title %}{% endblock %}</h1>{{ names | join(', ') | upper }}",
    "page": "{% extends 'base' %}{% block title %}{{ title }} {{ 7 - 2 * n }}{% endblock %}",
}
ENVIRONMENT = jinja2.Environment(loader=jinja2.DictLoader(PAGES), autoescape=True)


def render():
    return ENVIRONMENT.get_template("page").render(title="A & B", names=["x", "y"], n=2)


def sandboxed():
    template = "{% for word in words %}{{ loop.index - 1 }}:{{ word | upper }} {% endfor %}"
    return jinja2.sandbox.SandboxedEnvironment().from_string(template).render(words=["a", "b"])


def variables():
    return sorted(jinja2.meta.find_undeclared_variables(jinja2.Environment().parse(PAGES["page"])))
