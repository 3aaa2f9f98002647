import sqlparse

QUERY = "select a, count(*) from t join u on t.id = u.id where b > 1 group by a; select 2;"


def reformat():
    return sqlparse.format(QUERY, reindent=True, keyword_case="upper")


def split():
    return sqlparse.split(QUERY)


def tokens():
    return [[str(token.ttype), token.value] for token in sqlparse.parse(QUERY)[0].flatten()]
