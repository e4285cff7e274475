"""The types of a CSV file's columns. A column is numeric only if every value in it keeps its meaning."""

import polars as pl

from pipeline.errors import Refused
from pipeline.sources.csv.header import Header
from pipeline.sources.request import Request
from pipeline.vocabulary import COUNT_FIELDS, SCALAR_FIELDS

# No leading zeros and no more digits than the type holds: 007 and long ids stay text.
_FORMS = {
    "integer": r"^-?(0|[1-9][0-9]{0,17})$",
    "decimal": r"^(-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,20})?([eE][-+][0-9]{1,2})?|(?i:nan|-?inf|-?infinity))$",
    # As pandas writes a column of integer ids that has a gap.
    "whole": r"^(0|[1-9][0-9]{0,14})(\.0)?$",
    "boolean": r"^(?i:true|false)$",
}
_DECIMAL_COMMA = r"^([-+]?[0-9]+),([0-9]+([eE][-+]?[0-9]+)?)$"
_TOO_PRECISE = r"[1-9](\.?[0-9]){17}"
_GROUPED = r"^-?[1-9][0-9]{0,2}([.,][0-9]{3})+$"


class ColumnTypes:
    """The forms that each column may still have, which narrow as its values are observed."""

    def __init__(self, source: str, header: Header, request: Request) -> None:
        self.source = source
        self.delimiter = header.delimiter
        self.unnamed = {f"column_{index}" for index, name in enumerate(header.names, 1) if not name}
        self.field_of = {path: name for name in SCALAR_FIELDS for path in request.paths.get(name, ())}
        self.field_of |= dict.fromkeys(request.ids, "group_id")
        self._possible: dict[str, set[str]] = {}
        self._decimal_places: dict[str, set[int]] = {}
        self._has_a_last_zero: set[str] = set()
        self.filled: set[str] = set()

    def _number(self, name: str) -> pl.Expr:
        text = pl.col(name).str.strip_chars()
        if self.delimiter != ",":
            return text.str.replace(_DECIMAL_COMMA, "$1.$2")
        if self.field_of.get(name) in COUNT_FIELDS:
            return pl.when(text.str.contains(_GROUPED)).then(text.str.replace_all(",", "")).otherwise(text)
        return text

    def _is_numeric_field(self, name: str) -> bool:
        return self.field_of.get(name) in ("reward", *COUNT_FIELDS)

    def _refuse_ambiguous(self, column: pl.Series) -> None:
        """1.000 tokens in a file with decimal commas, or a reward of 1,000 where commas may group thousands."""
        counts = self.field_of.get(column.name) in COUNT_FIELDS
        if self.delimiter == "," or (self.delimiter == ";" and not counts):
            return
        grouped = column.filter(column.str.contains(_GROUPED) & (column.str.contains(",") | counts))
        settled = (column.str.contains(_DECIMAL_COMMA) & ~column.str.contains(_GROUPED)).any()
        if len(grouped) and not settled:
            raise Refused(
                f"{self.source}: {column.name} has the value {grouped[0]}, which may be a decimal or have a thousands "
                "separator. Save the file without thousands separators, and not with exactly three decimals."
            )

    def _loses_digits(self, name: str, number: pl.Series) -> bool:
        """Too many for a float, or a last zero that no fixed format explains, as in the versions 3.9 and 3.10."""
        decimals = number.str.extract(r"\.([0-9]+)$").drop_nulls()
        places = self._decimal_places.setdefault(name, set())
        places.update(decimals.str.len_bytes().unique())
        if decimals.str.contains(".0$").any():
            self._has_a_last_zero.add(name)
        return (name in self._has_a_last_zero and len(places) > 1) or number.str.contains(_TOO_PRECISE).any()

    def _first_forms(self, name: str) -> set[str]:
        """The forms that a column may have, going by its name."""
        if self.field_of.get(name) == "reward":
            return {"decimal", "boolean"}
        if name in self.field_of and not self._is_numeric_field(name):
            return {"whole"}
        return {"integer", "decimal", "boolean"}

    def _rule_out(self, name: str, forms: set[str], text: pl.DataFrame) -> None:
        number = text.select(self._number(name).unique()).to_series()
        forms &= {form for form in forms if number.str.contains(_FORMS[form]).all()}
        if "decimal" in forms and name not in self.field_of and self._loses_digits(name, number):
            forms.remove("decimal")

    def observe(self, text: pl.DataFrame) -> pl.DataFrame:
        """Rule out the forms that these values don't have, and pass them on."""
        for column in text:
            name = column.name
            forms = self._possible.setdefault(name, self._first_forms(name))
            if column.null_count() < len(column):
                self.filled.add(name)
            if self._is_numeric_field(name):
                self._refuse_ambiguous(column)
            # Most ids and texts show at once that they are no numbers.
            for part in (text.head(9), text):
                if forms:
                    self._rule_out(name, forms, part)
        return text

    def forms(self) -> dict[str, str]:
        """Each column's form, by the values so far."""
        found = {}
        for name, possible in self._possible.items():
            narrowest = next((form for form in _FORMS if form in possible), "text")
            found[name] = narrowest if name in self.filled else "null"
        return found

    def _typed(self, name: str, form: str) -> pl.Expr:
        number = self._number(name)
        return {
            "null": pl.lit(None),
            "whole": pl.col(name).str.strip_suffix(".0"),
            "integer": number.cast(pl.Int64),
            "decimal": number.cast(pl.Float64),
            "boolean": number.str.to_lowercase() == "true",
            "text": number if self._is_numeric_field(name) else pl.col(name),
        }[form]

    def apply(self, text: pl.DataFrame) -> pl.DataFrame:
        """Cells of text as their columns' types. A column with neither a name nor a value is dropped."""
        typed = {name: self._typed(name, form) for name, form in self.forms().items()}
        return text.with_columns(**typed).drop(self.unnamed - self.filled)
