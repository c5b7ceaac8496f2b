"""A model's terms as the rows of a paper's table: plain labels, reference levels, and one row for a whole curve."""

import enum
import itertools
import numbers
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastlogit.statistics.inference.fit import Fit
from fastlogit.statistics.inference.flags import flag_columns, flag_names
from fastlogit.statistics.inputs.blocks import Block
from fastlogit.statistics.inputs.factors import Categorical, Factor, Numeric
from fastlogit.statistics.inputs.formula import FormulaEncoder

_TIMES = " \N{MULTIPLICATION SIGN} "
_SPLINES = ("ns(", "bs(", "cr(", "cs(", "cc(")


class Kind(enum.Enum):
    RATIO = enum.auto()  # its log odds ratio is a weighted sum of the columns' coefficients
    REFERENCE = enum.auto()
    JOINT = enum.auto()  # the coefficients mean nothing one by one, so there is only their test


class Line(NamedTuple):
    """One row of the table."""

    label: str
    heading: str  # the label without any levels, which a term's lines share
    kind: Kind
    terms: list[str]
    columns: list[int]
    weights: list[float]
    members: tuple[str | int, int] | None = None  # a factor or design column, and its value in the rows to count
    condition: str = ""  # where the ratio holds, if the term is part of an interaction


def lines_of(fit: Fit, per: Mapping[str, float]) -> list[Line]:
    fit.check_rows_unchanged()
    encoder = fit.model.encoder
    if not isinstance(encoder, FormulaEncoder):
        flags = set(flag_columns(fit.rows, list(range(len(encoder.names)))))
        return [
            _number_line(name, name, column, per.get(name), (column, 1) if column in flags else None)
            for column, name in enumerate(encoder.names)
        ]
    lines = list(_Labeller(encoder, flag_names(fit.rows, encoder)[1], per).lines())
    # Two terms can come to one plain label, as `g` and `C(g, contr.sum)` do.
    counts = Counter(line.label for line in lines)
    return [
        line._replace(label=f"{line.label} [{line.terms[0]}]") if counts[line.label] > 1 else line for line in lines
    ]


def check_per(fits: list[Fit], per: Mapping[str, float] | None) -> Mapping[str, float]:
    """Each name must be that of a straight line in some model."""
    if per is None:
        return {}
    if not isinstance(per, Mapping):
        raise TypeError(f"per must be a dict from terms to numbers of units, such as {{'age': 10}}; got {per!r}.")
    known = list(dict.fromkeys(name for fit in fits for name in _scalable_names(fit)))
    for name, units in per.items():
        if name not in known:
            raise ValueError(
                f"per names {name!r}, which is not among the numbers that enter as a straight line: {known[:30]}."
            )
        if not (isinstance(units, numbers.Real) and np.isfinite(float(units)) and units != 0):
            raise ValueError(f"per must give {name!r} a finite number other than zero; got {units!r}.")
    return per


def _scalable_names(fit: Fit) -> list[str]:
    encoder = fit.model.encoder
    if not isinstance(encoder, FormulaEncoder):
        return encoder.names
    labeller = _Labeller(encoder, set(), {})
    straight = [terms[0] for terms in labeller.groups() if not labeller.is_joint(terms)]
    factors = [factor for term in straight for factor in labeller.factors_of(term) if isinstance(factor, Numeric)]
    return [name for factor in factors for name in (_plain_name(factor), factor.name)]


def _with_units(name: str, units: float | None) -> str:
    return name if units is None else f"{name}, per {units:.10g}"


def _number_line(name: str, term: str, column: int, units: float | None, members: tuple[str | int, int] | None) -> Line:
    return Line(_with_units(name, units), name, Kind.RATIO, [term], [column], [units or 1.0], members)


def _plain_name(factor: Factor) -> str:
    """Without the formula's syntax: `C(race)` is race, and `I(np.log(x) > 0)` is log(x) > 0."""
    if factor.expression.is_variable:
        return factor.variables[0]
    name = re.sub(r"(?<![\w.])np\.", "", factor.name).replace("`", "")
    variable = factor.variables[0] if len(factor.variables) == 1 else None
    if name == f"center({variable})":  # which changes no odds ratio
        return str(variable)
    if name in (f"scale({variable})", f"standardize({variable})"):
        return f"{variable}, per SD"
    wrapped = re.fullmatch(r"[IC]\((.*?)(?:, (?:contr\.|levels=).*)?\)", name)
    return wrapped[1] if wrapped and _is_balanced(wrapped[1]) else name


def _is_balanced(code: str) -> bool:
    return min(itertools.accumulate((sign == "(") - (sign == ")") for sign in code)) >= 0


def _is_basis(factor: Factor) -> bool:
    return isinstance(factor, Numeric) and factor.column_names != [factor.name]


def basis_terms(fit: Fit) -> set[str]:
    """The names of the columns of splines and polynomials, and of their interactions. None has an odds ratio."""
    encoder = fit.model.encoder
    if not isinstance(encoder, FormulaEncoder):
        return set()
    blocks = [block for block in encoder.blocks if any(_is_curve_basis(factor) for factor, _ in block.factors)]
    return {encoder.names[column] for block in blocks for column in block.columns}


def _is_curve_basis(factor: Factor) -> bool:
    """None of its columns can rise while the others stay as they are."""
    has_several_columns = isinstance(factor, Numeric) and len(factor.column_names) > 1
    return has_several_columns and factor.name.startswith((*_SPLINES, "poly("))


def _origin(factor: Factor) -> str:
    """Where the factor's columns are all zero."""
    if isinstance(factor, Categorical):
        name = _plain_name(factor)
        return f"{name} = {factor.levels[factor.reference]}" if factor.is_indicator else f"the average over {name}"
    if len(factor.variables) == 1:
        (variable,) = factor.variables
        name = factor.name.replace("`", "")
        if name in (f"{function}({variable})" for function in ("center", "scale", "standardize")):
            return f"mean {variable}"
        if name.startswith((f"ns({variable},", f"bs({variable},")):
            return f"{variable} = {next(iter(factor.expression.state.values()))['lower_bound']:g}"
    if isinstance(factor, Numeric) and factor.is_boolean:
        return f"not {_plain_name(factor)}"
    return f"{_plain_name(factor)} = 0"


class _Labeller:
    def __init__(self, encoder: FormulaEncoder, flags: set[str], per: Mapping[str, float]) -> None:
        """`flags` names the numeric factors that are 0 or 1."""
        self.encoder = encoder
        self.flags = flags
        self.per = per
        self.interactions = [term.factors for term in encoder.terms.values() if len(term.factors) > 1]

    def blocks_of(self, term: str) -> list[Block]:
        columns = self.encoder.terms[term].columns
        return [block for block in self.encoder.blocks if columns[0] <= block.first <= columns[-1]]

    def factors_of(self, term: str) -> list[Factor]:
        return [factor for name, factor in self.encoder.factors.items() if name in self.encoder.terms[term].factors]

    def _subject(self, factor: Factor) -> str:
        """The variable, for a factor that may be part of a curve in it. A step such as `x > 0` stands alone."""
        is_smooth = isinstance(factor, Numeric) and not factor.is_boolean and factor.name not in self.flags
        return factor.variables[0] if is_smooth and len(factor.variables) == 1 else f"the factor {factor.name}"

    def groups(self) -> list[list[str]]:
        """The terms that belong together, as `age` and `I(age**2)` do."""
        groups: dict[frozenset[str], list[str]] = {}
        for name, term in self.encoder.terms.items():
            if term.columns:
                subjects = frozenset(self._subject(self.encoder.factors[each]) for each in term.factors)
                groups.setdefault(subjects, []).append(name)
        return list(groups.values())

    def is_joint(self, terms: list[str]) -> bool:
        factors = self.factors_of(terms[0])
        has_contrasts = any(isinstance(factor, Categorical) and not factor.is_indicator for factor in factors)
        return len(terms) > 1 or any(map(_is_basis, factors)) or (has_contrasts and len(factors) > 1)

    def lines(self) -> Iterator[Line]:
        for terms in self.groups():
            if self.is_joint(terms):
                condition = self._condition([self.encoder.terms[name].factors for name in terms])
                yield self._joint_line(terms)._replace(condition=condition)
                continue
            for block in self.blocks_of(terms[0]):
                condition = self._condition([frozenset(factor.name for factor, _ in block.factors)])
                yield from (line._replace(condition=condition) for line in self._block_lines(terms[0], block))

    def _block_lines(self, term: str, block: Block) -> Iterator[Line]:
        factor, reduced = block.factors[0]
        if len(block.factors) > 1:
            yield from self._product_lines(term, block)
        elif isinstance(factor, Categorical):
            yield from _level_lines(term, factor, reduced, block.first)
        else:
            members = (factor.name, 1) if factor.name in self.flags else None
            yield _number_line(_plain_name(factor), term, block.first, self._units(factor), members)

    def _condition(self, products: list[frozenset[str]]) -> str:
        """A product that an interaction contains gives the effect where the interaction's other factors are zero."""
        others = [larger - each for larger in self.interactions for each in products if each < larger]
        partners = frozenset().union(*others)
        return ", ".join(_origin(factor) for name, factor in self.encoder.factors.items() if name in partners)

    def _units(self, factor: Factor) -> float | None:
        return self.per.get(factor.name, self.per.get(_plain_name(factor)))

    def _joint_line(self, terms: list[str]) -> Line:
        by_subject: dict[str, dict[str, Factor]] = {}
        for term in terms:
            for factor in self.factors_of(term):
                by_subject.setdefault(self._subject(factor), {})[factor.name] = factor
        label = _TIMES.join(_curve_name(list(factors.values())) for factors in by_subject.values())
        columns = [column for term in terms for column in self.encoder.terms[term].columns]
        heading = re.sub(r" \((spline|curve)\)", "", label)  # so that it lies beside another model's straight line
        return Line(label, heading, Kind.JOINT, terms, columns, [])

    def _product_lines(self, term: str, block: Block) -> Iterator[Line]:
        """An interaction's columns. The first factor varies fastest."""
        parts = []
        units = 1.0
        for factor, reduced in block.factors:
            if isinstance(factor, Categorical):
                has_column = factor.indicator_columns(reduced) >= 0
                parts.append(
                    [f"{_plain_name(factor)}: {each}" for each in itertools.compress(factor.levels, has_column)]
                )
            else:
                parts.append([_with_units(_plain_name(factor), self._units(factor))])
                units *= self._units(factor) or 1
        heading = _TIMES.join(_plain_name(factor) for factor, _ in block.factors)
        # With a column for every cell, each coefficient is a log-odds, and only their differences are ratios.
        has_every_cell = all(factor.spans_intercept and not reduced for factor, reduced in block.factors)
        for column, backwards in zip(block.columns, itertools.product(*reversed(parts))):
            label = _TIMES.join(reversed(backwards))
            if not has_every_cell:
                yield Line(label, heading, Kind.RATIO, [term], [column], [units])
            elif column == block.first:
                yield Line(label, heading, Kind.REFERENCE, [term], [], [])
            else:
                yield Line(label, heading, Kind.RATIO, [term], [column, block.first], [1.0, -1.0])


def _curve_name(factors: list[Factor]) -> str:
    first = factors[0]
    if len(first.variables) != 1 or (len(factors) == 1 and not _is_basis(first)):
        return _plain_name(first)
    is_spline = any(factor.name.startswith(_SPLINES) for factor in factors)
    return f"{first.variables[0]} ({'spline' if is_spline else 'curve'})"


def _level_lines(term: str, factor: Categorical, reduced: bool, first_column: int) -> Iterator[Line]:
    """Each level against the reference, whatever the contrasts are."""
    name = _plain_name(factor)
    coding = factor.coding(reduced)
    reference = factor.reference
    yield Line(f"{name}: {factor.levels[reference]}", name, Kind.REFERENCE, [term], [], [], (factor.name, reference))
    for code, level in enumerate(factor.levels):
        if code != reference:
            weights = coding[code] - coding[reference]
            used = np.flatnonzero(weights)
            columns = (first_column + used).tolist()
            yield Line(
                f"{name}: {level}", name, Kind.RATIO, [term], columns, weights[used].tolist(), (factor.name, code)
            )


def in_common_order(lines_by_model: list[list[Line]]) -> list[str]:
    """The labels of all the models. Each term's stay together, in order of first appearance, with interactions last."""
    by_heading: dict[str, dict[str, None]] = {}
    for line in itertools.chain.from_iterable(lines_by_model):
        by_heading.setdefault(line.heading, {})[line.label] = None
    headings = sorted(by_heading, key=lambda heading: heading.count(_TIMES))
    return list(dict.fromkeys(label for heading in headings for label in by_heading[heading]))
