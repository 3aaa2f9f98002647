"""Edits that matter, for each project in entries/. Each is made alone, to the pinned release.

An edit is a file, some text in it, and what replaces that. Every edit must change a result, and
every entry point's result must be changed by some edit.
"""

EDITS = {
    "librosa": [
        ("core/spectrum.py", "= 10.0 * np.log10(np.maximum(amin, m", "= np.log(np.maximum(amin, m"),
        ("core/audio.py", "signbit(x0) != np.signbit(x1)", "signbit(x0) == np.signbit(x1)"),  # jit
        ("core/convert.py", "np.log2(440.0)) + 69", "np.log2(440.0)) + 70"),
    ],
    "janitor": [
        ("functions/clean_names.py", "return obj.str.lower()", "return obj.str.upper()"),
        ("functions/remove_empty.py", "~outcome.all(axis=1)", "~outcome.any(axis=1)"),
        ("functions/pivot.py", 'values_to: str = "value"', 'values_to: str = "amount"'),
    ],
    "nltk": [
        ("tokenize/treebank.py", r'\>]"), r" \g<0> ")', r'\>]"), r" ")'),
        ("stem/porter.py", '"sky": ["sky", "skies"]', '"sky": ["sky"]'),
        ("tree/tree.py", "return self.pformat()", "return self.pformat(parens='[]')"),
    ],
    "networkx": [
        ("generators/social.py", "weight=entry)", "weight=entry**3)"),
        ("algorithms/centrality/betweenness.py", "coeff = (1 + delta", "coeff = (2 + delta"),
    ],
    "trafilatura": [
        ("utils.py", 'return " ".join(string.split())', 'return " ".join(string.upper().split())'),
        ("xml.py", '{"#b": "**"', '{"#b": "__"'),
        ("baseline.py", '" ".join(element.text_content()', '"_".join(element.text_content()'),
    ],
    "datatrove": [
        ("utils/text.py", "lowercase: bool = True", "lowercase: bool = False"),
        ("pipeline/filters/regex_filter.py", "return not self.regex", "return self.regex"),
        ("pipeline/formatters/pii.py", '("email@example.com"', '("mail@example.com"'),
    ],
    "ftfy": [
        ("chardata.py", r'"[\u201c-\u201f]"', r'"[\u201d-\u201f]"'),
        ("__init__.py", 'bstring.decode("sloppy-windows-1252")', 'bstring.decode("latin-1")'),
    ],
    "jinja2": [
        ("filters.py", '"upper": do_upper', '"upper": do_lower'),
        ("filters.py", "return soft_str(s).upper()", "return soft_str(s).upper() * 2"),
        ("meta.py", "return codegen.undeclared_identifiers", "return set()"),
    ],
    "markdown": [
        ("blockprocessors.py", "'h%d' % len(m.group('level'))", "'p'"),
        ("blockprocessors.py", "parser.blockprocessors.register(HRProcessor", "(HRProcessor"),
    ],
    "sqlparse": [
        ("keywords.py", "'SELECT': tokens.Keyword.DML", "'SELECT': tokens.Name"),
        ("engine/statement_splitter.py", "value == ';'", "value == ','"),
    ],
    "pygments": [
        ("token.py", "Keyword:                       'k',", "Keyword: 'key',"),
        ("token.py", "return 'Token' + ", "return 'Kind' + "),
        ("styles/monokai.py", 'background_color = "#272822"', 'background_color = "#000000"'),
    ],
    "jsonschema": [
        ("_keywords.py", "is less than the minimum of", "is below"),
        ("validators.py", '"minimum": _keywords.minimum', '"minimum": _keywords.maximum'),
    ],
}
