"""Cell text with a special meaning in spreadsheets: formulas and error values."""

import re

# Both patterns behave identically in `re` and in Polars, which applies them to whole columns.
FORMULA_PATTERN = "^(?:[\t\r\n]|[ \t\r\n\u00a0]*[-=+@＝＋－＠])"
SIGNED_NUMBER_PATTERN = r"^[-+](?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"

# The displayed text of each formula error, by fastexcel's error name.
SPREADSHEET_ERRORS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
    "GettingData": "#GETTING_DATA",
} | {
    name: f"#{name.upper()}!"  # The errors of recent Excel versions and of Google Sheets.
    for name in (
        *("Spill", "Calc", "Field", "Blocked", "Connect", "Busy", "Unknown"),
        *("External", "Python", "Timeout", "Error"),
    )
}


def escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if it starts like a formula and is not a signed number."""
    if re.match(FORMULA_PATTERN, text) and not re.fullmatch(SIGNED_NUMBER_PATTERN, text):
        return f"'{text}"
    return text
