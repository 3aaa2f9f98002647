import trafilatura

BODY = "".join(
    f"<p>Paragraph {n} tells how the <b>river</b> rose, and what the town did about it.</p>"
    for n in range(12)
)
PAGE = f"""<html><head><title>The flood</title><meta name="author" content="Ada Byron">
<meta property="article:published_time" content="2020-03-04"></head><body><nav>Home</nav>
<article><h1>The flood</h1>{BODY}</article><footer>Imprint</footer></body></html>"""


def extract():
    return trafilatura.extract(PAGE, output_format="markdown")


def metadata():
    found = trafilatura.extract_metadata(PAGE)
    return [found.title, found.author, found.date]


def plain_text():
    return trafilatura.html2txt(PAGE)
