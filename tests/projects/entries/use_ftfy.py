import ftfy

TEXT = "The Mona Lisa doesnÃ¢â‚¬â„¢t have “eyebrows” &amp; a ﬂag.\r\nＬＯＵＤ cafÃ©"


def fix_text():
    return ftfy.fix_text(TEXT)


def explain():
    fixed, steps = ftfy.fix_and_explain(TEXT)
    return [fixed, [list(step) for step in steps]]


def guess_bytes():
    return list(ftfy.guess_bytes("café “au lait”".encode("cp1252")))
