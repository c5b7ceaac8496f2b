"""A formula's terms as a design. `formulaic` decides which factors leave out a reference."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd

from fastlogit.data.design import Design
from fastlogit.data.levels import Spellings
from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.inputs.blocks import Block, assemble
from fastlogit.statistics.inputs.encoder import Encoded, Encoder, Term, check_rows_left, check_size
from fastlogit.statistics.inputs.expressions import Expression
from fastlogit.statistics.inputs.factors import Categorical, Factor, Raw, Values, evaluate, learn_factor
from fastlogit.statistics.inputs.gaps import with_gaps
from fastlogit.statistics.inputs.selection import blame_gaps, select_rows, warn_undefined
from fastlogit.statistics.inputs.tables import Table, read_table, select

# One product of factors: each one's name, and whether it leaves out a reference.
_Product = list[tuple[str, bool]]


class FormulaEncoder(Encoder):
    def __init__(self, terms: Sequence[Sequence[Expression]], intercept: bool, has_groups: bool = False) -> None:
        """Groups' own effects take the place of the intercept, so factors then leave out a reference without one."""
        self.intercept = intercept and not has_groups
        self._spans_constant = intercept or has_groups
        self._terms = [[expression.name for expression in term] for term in terms]
        self.expressions = {expression.name: expression for term in terms for expression in term}
        self.variables = list(dict.fromkeys(name for each in self.expressions.values() for name in each.variables))
        self.factors: dict[str, Factor] = {}
        self.blocks: list[Block] = []

    @property
    def row_wise(self) -> bool:
        return all(factor.row_wise for factor in self.factors.values())

    def unlearnt(self, added: Sequence[str] = ()) -> "FormulaEncoder":
        """A copy that learns afresh, with these columns as its last terms."""
        fresh = {name: each.unlearnt() for name, each in self.expressions.items()}
        terms = [[fresh[name] for name in term] for term in self._terms] + [[Expression(name)] for name in added]
        return FormulaEncoder(terms, self.intercept, has_groups=self._spans_constant and not self.intercept)

    def read(self, data: Any) -> tuple[Table, pd.Index]:
        in_code = {name for each in self.expressions.values() for name in each.in_code}
        table = read_table(data, self.variables, in_code)
        return table, table.index

    def missing(self, source: Table, n_threads: int) -> np.ndarray:
        missing = np.zeros(len(source.index), bool)
        for rows in self.missing_by_column(source).values():
            missing |= rows
        return missing

    def missing_by_column(self, source: Table) -> dict[str, np.ndarray]:
        """The rows that each variable leaves without a term. Those that a term loses by itself go under its name."""
        missing: dict[str, np.ndarray] = {}
        for expression in self.expressions.values():
            unchanged = copy.copy(expression)
            unchanged.state = copy.deepcopy(expression.state)
            raw = evaluate(unchanged, source.columns, len(source.index))
            for name, rows in blame_gaps(expression, source.columns, raw).items():
                missing[name] = missing.get(name, False) | rows
        return missing

    def learn(self, source: Table, keep: np.ndarray, n_threads: int) -> Encoded:
        check_rows_left(keep)
        selection = select_rows(self.expressions, source.columns, keep)
        for name, count in selection.n_undefined.items():
            warn_undefined(name, count)
        check_rows_left(selection.kept)
        selection.warn_if_extrapolated()
        raws = selection.taken()
        values = self.learn_factors(raws, n_threads)
        encoded = self._encoded(source, selection.kept, raws, values, n_threads)
        for name, factor in self.factors.items():
            factor.keep_probes(encoded.variables, raws[name])
        return encoded

    def learn_factors(self, raws: Mapping[str, Raw], n_threads: int) -> dict[str, Values]:
        """Fix the levels and the design's columns, from values that show every level."""
        values = {}
        for name, expression in self.expressions.items():
            self.factors[name], values[name] = learn_factor(expression, raws[name], n_threads)
        self._lay_out()
        return values

    def encode(self, source: Table, keep: np.ndarray, n_threads: int, training: bool = False) -> Encoded:
        if not keep.any():
            return Encoded(Design([], 0), keep)
        if not training:
            for factor in self.factors.values():
                factor.check_row_wise()
        selection = select_rows(self.expressions, source.columns, keep)
        if not selection.kept.any():
            return Encoded(Design([], 0), selection.kept)
        if not training:
            selection.warn_if_extrapolated()
        raws = selection.taken()
        values = {name: factor.values(raws[name], n_threads) for name, factor in self.factors.items()}
        seen = np.ones(np.count_nonzero(selection.kept), bool)
        for name, factor in self.factors.items():
            if isinstance(factor, Categorical) and (unseen := values[name][0] < 0).any():
                if not training:
                    level = raws[name].first[unseen].tolist()[0]
                    Spellings(name, factor.levels).refuse([level])
                seen &= ~unseen
        kept = selection.kept
        if not seen.all():
            values = {name: [column[seen] for column in own] for name, own in values.items()}
            raws = {name: raw.take(seen) for name, raw in raws.items()}
            kept[np.flatnonzero(kept)[~seen]] = False
        return self._encoded(source, kept, raws, values, n_threads)

    def assemble(self, values: Mapping[str, Values], n_rows: int, n_threads: int) -> Design:
        return assemble(self.blocks, values, self.names, n_rows, n_threads)

    def _encoded(
        self, source: Table, kept: np.ndarray, raws: Mapping[str, Raw], values: dict[str, Values], n_threads: int
    ) -> Encoded:
        """`raws` and `values` are those of the `kept` rows."""
        variables = {each.variables[0]: raws[name].first for name, each in self.expressions.items() if each.is_variable}
        for name in self.variables:
            if name not in variables:
                variables[name] = with_gaps(select(source.columns[name], kept))
        return Encoded(self.assemble(values, int(np.count_nonzero(kept)), n_threads), kept, variables, values)

    def _lay_out(self) -> None:
        self.names = []
        self.terms = {}
        for term, products in zip(self._terms, self._products()):
            first = len(self.names)
            label = ":".join(term)
            for factors in products:
                block = Block([(self.factors[name], reduced) for name, reduced in factors], len(self.names))
                check_size(block.columns.stop, f" with the term {label!r}")
                self.blocks.append(block)
                self.names += block.names()
            self.terms[label] = Term(list(range(first, len(self.names))), frozenset(term))

    def _has_all_margins(self, labelled: list[str]) -> bool:
        """Whether every term, less any one categorical factor, is an earlier term. Then all leave out a reference."""
        earlier = {frozenset[str]()} if self._spans_constant else set()
        for term in map(frozenset, self._terms):
            if any(term - {name} not in earlier for name in term.intersection(labelled)):
                return False
            earlier.add(term)
        return True

    def _products(self) -> list[list[_Product]]:
        """The products that make up each term, such that no column repeats what earlier ones span."""
        labelled = [name for name, factor in self.factors.items() if factor.spans_intercept]
        if self._has_all_margins(labelled):
            return [[[(name, name in labelled) for name in term]] for term in self._terms]
        # The answer depends only on which factors are categorical, so two made-up rows are enough to ask.
        real = {f"f{number}": name for number, name in enumerate(self.factors)}
        alias = {name: short for short, name in real.items()}
        rows = {short: pd.Categorical([0, 1]) if name in labelled else [0.0, 1.0] for short, name in real.items()}
        terms = ["1"] * self._spans_constant + [":".join(alias[name] for name in term) for term in self._terms]
        with parser_lock():
            matrix = formulaic.Formula(terms, _ordering="none").get_model_matrix(pd.DataFrame(rows), output="numpy")
        return [
            [[(real[each.factor.expr], each.reduced) for each in product.factors] for product in term.scoped_terms]
            for term in matrix.model_spec.structure[self._spans_constant :]
        ]
