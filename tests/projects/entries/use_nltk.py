import nltk

TEXT = "The skies weren't clearing, and the dying ponies (all 3) kept running generously."


def tokenize():
    return nltk.TreebankWordTokenizer().tokenize(TEXT)


def stem():
    stemmer = nltk.PorterStemmer()
    return [stemmer.stem(word) for word in nltk.wordpunct_tokenize(TEXT)]


def parse():
    grammar = nltk.CFG.fromstring("S -> N V N\nN -> 'dogs' | 'cats'\nV -> 'chase'")
    return [str(tree) for tree in nltk.ChartParser(grammar).parse(["dogs", "chase", "cats"])]
