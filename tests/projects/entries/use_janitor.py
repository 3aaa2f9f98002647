import janitor  # noqa: F401
import pandas as pd

COLUMNS = {"First Name": ["a", "b", None], "Sales (2020)": [1, None, None], "Rest": [5, 6, None]}


def clean_names():
    return list(pd.DataFrame(COLUMNS).clean_names().columns)


def coalesce():
    frame = pd.DataFrame(COLUMNS).remove_empty()
    return frame.coalesce("Sales (2020)", "Rest", target_column_name="sum").to_csv()


def pivot_longer():
    return pd.DataFrame(COLUMNS).pivot_longer(index="First Name").to_csv()
