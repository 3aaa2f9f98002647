import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer, get_lexer_by_name

CODE = "def double(x):\n    return 2 * x  # twice\n"


def highlight():
    return pygments.highlight(CODE, PythonLexer(), HtmlFormatter())


def tokens():
    lexer = get_lexer_by_name("c")
    return [[str(kind), text] for kind, text in lexer.get_tokens("int main() { return 0; }")]


def stylesheet():
    return HtmlFormatter(style="monokai").get_style_defs(".code")
