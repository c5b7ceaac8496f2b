"""Formulas. `formulaic` parses them and decides which factors leave out a reference; the columns are built here."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from fastlogit.data.design import Design
from fastlogit.data.levels import Spellings
from fastlogit.exceptions import warn
from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.inputs.blocks import Block, assemble
from fastlogit.statistics.inputs.encoder import Encoded, Encoder, Term, check_rows_left, check_size
from fastlogit.statistics.inputs.expressions import POWER_ADVICE, Expression
from fastlogit.statistics.inputs.factors import Categorical, Factor, Raw, Values, evaluate, learn_factor
from fastlogit.statistics.inputs.tables import Table, read_table, select

# One product of factors: each one's name, and whether it leaves out a reference.
_Product = list[tuple[str, bool]]


def parse(formula: str, columns: list[str], spare: list[str], scope: Any) -> tuple[Expression, "FormulaEncoder"]:
    """The response and the predictors. `.` stands for the `spare` columns, less the response's."""
    _refuse_bare_powers(formula)
    try:
        with parser_lock():
            sides = DefaultFormulaParser().get_terms(formula, context={"__formulaic_variables_available__": spare})
            parsed = formulaic.Formula(sides)
    except (FormulaicError, SyntaxError) as error:
        advice = " Inside a call, quote an awkward name as in C(Q('class'))." if isinstance(error, SyntaxError) else ""
        advice = " For a factor, write C(x)." if "as.factor(" in formula else advice
        raise ValueError(f"Cannot read the formula {formula!r}: {error}.{advice}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not isinstance(left, formulaic.SimpleFormula) or not isinstance(right, formulaic.SimpleFormula):
        raise ValueError(f"The formula must look like 'response ~ terms', with no '|'; got {formula!r}.")
    if len(left) != 1 or len(left[0].factors) != 1 or str(left[0]).startswith("cbind("):
        raise ValueError("The formula needs one response. For grouped data, give the successes and pass trials=.")
    known = set(columns)

    def expression(factor: Any) -> Expression:
        if factor.eval_method.value == "literal":
            raise ValueError(f"The formula has the constant {factor.expr} in a term. Put arithmetic inside I().")
        return Expression(factor.expr, factor.eval_method.value == "python", known, scope)

    terms = [[expression(factor) for factor in term.factors] for term in right if str(term) != "1"]
    return expression(left[0].factors[0]), FormulaEncoder(terms, intercept=len(terms) < len(right))


def _refuse_bare_powers(formula: str) -> None:
    """`(a + b)^2` asks for interactions, and by that rule `age^2` would silently be `age`."""
    outline, changes = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'|\{[^}]*\}""", "_", formula), 1
    while changes:  # from the inside out, a call becomes a name and other brackets are set aside
        outline, changes = re.subn(r"(\w?)\(([^()]*)\)", lambda found: found[1] or f"[{found[2]}]", outline)
    if re.search(r"\w\s*(\^|\*\*)", outline):
        raise ValueError(f"In {formula!r}: {POWER_ADVICE}")


def warn_undefined(name: str, n_rows: int) -> None:
    warn(f"{name!r} is NaN in {n_rows:,} of the rows, which are left out.")


class FormulaEncoder(Encoder):
    def __init__(self, terms: Sequence[Sequence[Expression]], intercept: bool) -> None:
        self.intercept = intercept
        self._terms = [[expression.name for expression in term] for term in terms]
        self.expressions = {expression.name: expression for term in terms for expression in term}
        self.variables = list(dict.fromkeys(name for each in self.expressions.values() for name in each.variables))
        self.factors: dict[str, Factor] = {}
        self.blocks: list[Block] = []

    @property
    def row_wise(self) -> bool:
        return all(factor.row_wise for factor in self.factors.values())

    def read(self, data: Any) -> tuple[Table, pd.Index]:
        in_code = {name for each in self.expressions.values() for name in each.in_code}
        table = read_table(data, self.variables, in_code)
        return table, table.index

    def missing(self, source: Table, n_threads: int) -> np.ndarray:
        return source.missing(self.variables)

    def learn(self, source: Table, keep: np.ndarray, n_threads: int) -> Encoded:
        keep = keep & ~source.missing(self.variables)
        check_rows_left(keep)
        columns, raws = self._evaluate(source, keep)
        defined = self._defined(raws, int(keep.sum()), warning=True)
        check_rows_left(defined)
        values = self.learn_factors({name: raw.take(defined) for name, raw in raws.items()}, n_threads)
        for name, factor in self.factors.items():
            factor.keep_probes(columns, raws[name], values[name], defined)
        return self._encoded(columns, values, keep, defined, n_threads)

    def learn_factors(self, raws: Mapping[str, Raw], n_threads: int) -> dict[str, Values]:
        """Fix the levels and the design's columns, from values that show every level."""
        values = {}
        for name, expression in self.expressions.items():
            self.factors[name], values[name] = learn_factor(expression, raws[name], n_threads)
        self._lay_out()
        return values

    def encode(self, source: Table, keep: np.ndarray, n_threads: int, training: bool = False) -> Encoded:
        keep = keep & ~source.missing(self.variables)
        if not keep.any():
            return Encoded(Design([], 0), keep)
        if not training:
            for factor in self.factors.values():
                factor.check_row_wise()
        columns, raws = self._evaluate(source, keep)
        defined = self._defined(raws, int(keep.sum()), warning=False)
        values = {name: factor.values(raws[name].take(defined), n_threads) for name, factor in self.factors.items()}
        seen = np.ones(int(defined.sum()), bool)
        for name, factor in self.factors.items():
            if isinstance(factor, Categorical) and (unseen := values[name][0] < 0).any():
                if not training:
                    level = raws[name].take(defined).first[unseen].tolist()[0]
                    Spellings(name, factor.levels).refuse([level])
                seen &= ~unseen
        if not seen.all():
            values = {name: [column[seen] for column in own] for name, own in values.items()}
            defined[np.flatnonzero(defined)[~seen]] = False
        return self._encoded(columns, values, keep, defined, n_threads)

    def assemble(self, values: Mapping[str, Values], n_rows: int, n_threads: int) -> Design:
        return assemble(self.blocks, values, self.names, n_rows, n_threads)

    def _evaluate(self, table: Table, keep: np.ndarray) -> tuple[dict[str, pd.Series], dict[str, Raw]]:
        columns, n_rows = table.complete(self.variables, keep), int(keep.sum())
        return columns, {name: evaluate(each, columns, n_rows) for name, each in self.expressions.items()}

    def _defined(self, raws: Mapping[str, Raw], n_rows: int, warning: bool) -> np.ndarray:
        """The rows to which every transform gives a value."""
        defined = np.ones(n_rows, bool)
        for name, raw in raws.items():
            if not self.expressions[name].is_variable and (missing := raw.missing()).any():
                defined &= ~missing
                if warning:
                    warn_undefined(name, int(missing.sum()))
        return defined

    def _encoded(
        self, columns: dict[str, pd.Series], values: dict[str, Values], keep: np.ndarray, usable: np.ndarray,
        n_threads: int,
    ) -> Encoded:  # fmt: skip
        """`usable` picks among the rows in `keep`."""
        if not usable.all():
            keep[np.flatnonzero(keep)[~usable]] = False
            columns = {name: select(series, usable) for name, series in columns.items()}
        return Encoded(self.assemble(values, int(usable.sum()), n_threads), keep, columns, values)

    def _lay_out(self) -> None:
        self.names, self.terms = [], {}
        for term, products in zip(self._terms, self._products()):
            first, label = len(self.names), ":".join(term)
            for factors in products:
                block = Block([(self.factors[name], reduced) for name, reduced in factors], len(self.names))
                check_size(block.columns.stop, f" with the term {label!r}")
                self.blocks.append(block)
                self.names += block.names()
            self.terms[label] = Term(list(range(first, len(self.names))), frozenset(term))

    def _has_all_margins(self, labelled: list[str]) -> bool:
        """Whether every term, less any one categorical factor, is an earlier term. Then all leave out a reference."""
        earlier = {frozenset[str]()} if self.intercept else set()
        for term in map(frozenset, self._terms):
            if any(term - {name} not in earlier for name in term.intersection(labelled)):
                return False
            earlier.add(term)
        return True

    def _products(self) -> list[list[_Product]]:
        """The products that make up each term, such that no column repeats what earlier ones span."""
        labelled = [name for name, factor in self.factors.items() if isinstance(factor, Categorical)]
        if self._has_all_margins(labelled):
            return [[[(name, True) for name in term]] for term in self._terms]
        # The answer depends only on which factors are categorical, so two made-up rows are enough to ask.
        real = {f"f{number}": name for number, name in enumerate(self.factors)}
        alias = {name: short for short, name in real.items()}
        rows = {short: pd.Categorical([0, 1]) if name in labelled else [0.0, 1.0] for short, name in real.items()}
        terms = ["1"] * self.intercept + [":".join(alias[name] for name in term) for term in self._terms]
        with parser_lock():
            matrix = formulaic.Formula(terms).get_model_matrix(pd.DataFrame(rows), output="numpy")
        return [
            [[(real[each.factor.expr], each.reduced) for each in product.factors] for product in term.scoped_terms]
            for term in matrix.model_spec.structure[self.intercept :]
        ]
