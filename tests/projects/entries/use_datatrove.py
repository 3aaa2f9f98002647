from datatrove.data import Document
from datatrove.pipeline.filters import RegexFilter
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.utils.text import simplify_text

TEXTS = ["Write to ada@lovelace.org, today!", "Café   number 42 is at 8.8.4.4", "Buy spam now"]


def simplify():
    return [simplify_text(text) for text in TEXTS]


def filter_documents():
    documents = [Document(text, str(number)) for number, text in enumerate(TEXTS)]
    return [document.id for document in RegexFilter("spam").run(documents)]


def anonymize():
    formatter = PIIFormatter()
    return [formatter.format(text) for text in TEXTS]
