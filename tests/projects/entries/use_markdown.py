import markdown

TEXT = "# A title\n\nSome *stress* & `code`.\n\n---\n\n## More\n\n| a | b |\n| - | - |\n| 1 | 2 |\n"


def convert():
    return markdown.markdown(TEXT)


def tables():
    return markdown.markdown(TEXT, extensions=["tables", "fenced_code"])


def contents():
    converter = markdown.Markdown(extensions=["toc"])
    converter.convert(TEXT)
    return converter.toc
