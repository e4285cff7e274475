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
    def __init__(self, source: str, header: Header, request: Request) -> None:
        self.source, self.delimiter = source, header.delimiter
        self.unnamed = {f"column_{index}" for index, name in enumerate(header.names, 1) if not name}
        self.field_of = {path: name for name in SCALAR_FIELDS for path in request.paths.get(name, ())}
        self.field_of |= dict.fromkeys(request.ids, "group_id")
        self._possible: dict[str, set[str]] = {}
        self._decimals: dict[str, tuple[set[int], bool]] = {}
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
        if self.delimiter == "," or not (counts or self.delimiter != ";"):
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
        lengths, padded = self._decimals.get(name, (set(), False))
        lengths, padded = lengths | set(decimals.str.len_bytes().unique()), padded or decimals.str.contains(".0$").any()
        self._decimals[name] = lengths, padded
        return (padded and len(lengths) > 1) or number.str.contains(_TOO_PRECISE).any()

    def observe(self, text: pl.DataFrame) -> pl.DataFrame:
        """Rule out the forms that these values don't have, and pass them on."""
        for column in text:
            name = column.name
            is_word = name in self.field_of and not self._is_numeric_field(name)
            forms = self._possible.setdefault(name, {"whole"} if is_word else set(_FORMS) - {"whole"})
            if self.field_of.get(name) == "reward":
                forms.discard("integer")
            if column.null_count() < len(column):
                self.filled.add(name)
            if self._is_numeric_field(name):
                self._refuse_ambiguous(column)
            # Most ids and texts show at once that they are no numbers.
            for part in (text.head(9), text):
                if not forms:
                    break
                number = part.select(self._number(name).unique()).to_series()
                forms &= {form for form in forms if number.str.contains(_FORMS[form]).all()}
                if "decimal" in forms and name not in self.field_of and self._loses_digits(name, number):
                    forms.remove("decimal")
        return text

    def forms(self) -> dict[str, str]:
        """Each column's form, by the values so far."""
        found = {}
        for name, possible in self._possible.items():
            found[name] = next(filter(possible.__contains__, _FORMS), "text") if name in self.filled else "null"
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
        typed = {name: self._typed(name, form) for name, form in self.forms().items()}
        return text.with_columns(**typed).drop(self.unnamed - self.filled)
