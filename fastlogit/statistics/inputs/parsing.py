"""From a formula's text to its response and terms. `formulaic` parses it; what it would silently ignore is refused."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token

from fastlogit.exceptions import warn
from fastlogit.parser_lock import parser_lock
from fastlogit.statistics.inputs.expressions import POWER_ADVICE, Expression
from fastlogit.statistics.inputs.quoting import alias, real_name, with_aliases, with_names

_DOT_COLUMNS = "__formulaic_variables_available__"


class Formula(NamedTuple):
    response: Expression
    terms: list[list[Expression]]  # the factors of each
    intercept: bool
    absorbed: list[list[Expression]]  # the terms after '|'


def parse(formula: str, columns: list[str], spare: list[str], scope: Mapping[str, Any]) -> Formula:
    """`.` stands for the `spare` columns, less the response's. Code may use the names in `scope`."""
    try:
        with parser_lock():
            return _Parser(formula, columns, spare, scope).parse()
    except (FormulaicError, SyntaxError) as error:
        advice = " Put an awkward name in backticks, as in C(`class`)." if isinstance(error, SyntaxError) else ""
        if "as.factor(" in formula:
            advice = " For a factor, write C(x)."
        reason = with_names(str(error)).partition("\n\n")[0].rstrip(".")  # the rest is the formula again, in colour
        if "Operator `|`" in reason:
            reason = "random effects, as in (1 | g), are not supported"
            advice = " Absorb fixed ones, as in 'y ~ x | g'; or pass matched='g', or cluster='g' for the errors alone."
        raise ValueError(f"Cannot read the formula {formula!r}: {reason}.{advice}") from None


class _Parser:
    def __init__(self, formula: str, columns: list[str], spare: list[str], scope: Mapping[str, Any]) -> None:
        self.formula = formula
        self.columns = set(columns)
        self.spare = spare
        self.scope = scope
        self.context: dict[str, Any] = {}

    def parse(self) -> Formula:
        parser = DefaultFormulaParser()
        tokens = list(parser.get_tokens_from_formula(with_aliases(self.formula, self.columns), context=self.context))
        for token in tokens:
            if token.kind is Token.Kind.NAME:  # a bare keyword must equal the same name in backticks
                token.token = alias(token.token)
        tree = parser.get_ast_from_tokens(tokens, context=self.context)
        is_two_sided = isinstance(tree, ASTNode) and tree.operator.symbol == "~" and tree.operator.arity == 2
        if not is_two_sided:
            raise self._malformed()
        assert isinstance(tree, ASTNode)
        left, right = tree.args
        right, effects = right.args if _is_bar(right) else (right, None)
        tree = ASTNode(tree.operator, [left, right])
        if any(_is_bar(node) for part in (tree, effects) for node in _operations(part)):
            raise self._malformed()
        response = self._response(left)
        absorbed = [] if effects is None else self._absorbed(effects)
        taken = {name for each in (response, *itertools.chain(*absorbed)) for name in each.variables}
        self.spare = [name for name in self.spare if name not in taken]
        self.context[_DOT_COLUMNS] = [alias(name) for name in self.spare]
        self._refuse_idle_powers(right)
        sides: Any = formulaic.Formula(parser.get_terms_from_ast(tree, context=self.context))
        terms = [self._factors(term) for term in sides.rhs if str(term) != "1"]
        self._check_removals(right, terms)
        return Formula(response, terms, len(terms) < len(sides.rhs), absorbed)

    def _malformed(self) -> ValueError:
        return ValueError(
            "The formula must look like 'response ~ terms' or, with absorbed fixed effects, 'response ~ terms | "
            f"factors'; got {self.formula!r}."
        )

    def _absorbed(self, tree: Any) -> list[list[Expression]]:
        if any(node.operator.symbol == "^" for node in _operations(tree)):
            raise ValueError(f"In {self.formula!r}: for an effect in each combination of two factors, write a:b.")
        self.context[_DOT_COLUMNS] = []
        terms = [self._factors(term) for term in self._terms(tree) if str(term) != "1"]
        if not terms:
            raise ValueError(f"In {self.formula!r}: name the factors to absorb after the '|'.")
        for factor in itertools.chain(*terms):
            if factor.is_code and factor.name.partition("[")[0] in self.columns:
                raise ValueError(
                    f"Slopes cannot be absorbed, as in {factor.name!r}. Put them before the '|', as in C(unit):x."
                )
        return terms

    def _terms(self, node: Any) -> list[Any]:
        return list(node.to_terms(context=self.context))

    def _factors(self, term: Any) -> list[Expression]:
        return [self._expression(factor) for factor in term.factors]

    def _expression(self, factor: Any) -> Expression:
        if factor.eval_method.value == "literal":
            raise ValueError(f"The formula has the constant {factor.expr} in a term. Put arithmetic inside I().")
        if factor.eval_method.value == "python":
            return Expression(with_names(factor.expr), factor.expr, self.columns, self.scope)
        return Expression(real_name(factor.expr))

    def _response(self, node: Any) -> Expression:
        if isinstance(node, ASTNode) or node.token.startswith("cbind("):
            raise ValueError(
                "The formula needs one response, with any arithmetic inside I(). For grouped data, give the "
                "successes and pass trials=."
            )
        return self._expression(node.to_factor())

    def _refuse_idle_powers(self, tree: Any) -> None:
        """`(a + b)^2` asks for interactions, and by that rule `age^2` and `age * age` would silently be `age`."""
        for node in _operations(tree):
            operands = list(node.args)
            is_power = node.operator.symbol in ("^", "**") and len(self._terms(operands[0])) == 1
            is_square = node.operator.symbol in ("*", ":") and _is_same_token(*operands)
            if is_power or is_square:
                raise ValueError(f"In {self.formula!r}: {POWER_ADVICE}")

    def _check_removals(self, tree: Any, terms: list[list[Expression]]) -> None:
        for node in _operations(tree):
            if node.operator.symbol != "-":
                continue
            *before, after = node.args
            if removed := [term for term in self._terms(after) if str(term) != "1"]:
                present = set(self._terms(before[0])) if before else set()
                for term in removed:
                    if term not in present:
                        self._report_idle_removal(self._factors(term), terms)

    def _report_idle_removal(self, factors: list[Expression], terms: list[list[Expression]]) -> None:
        label = ":".join(factor.name for factor in factors)
        problem = f"The formula removes {label!r}, which is not among the terms before it."
        for factor in factors:
            if not factor.variables or not self.columns.issuperset(factor.variables):
                raise ValueError(f"{problem} The data have no column for {factor.name!r}.")
        if len(factors) == 1:
            variables = factors[0].variables
            if others := [term[0].name for term in terms if len(term) == 1 and term[0].variables == variables]:
                raise ValueError(f"{problem} The model would still have {others[0]!r}.")
            if not set(variables).intersection(self.spare):  # `.` has already left out the response and the weights
                return
        warn(f"{problem} To subtract, write I(a - b).")


def _operations(tree: Any) -> Iterator[ASTNode]:
    """Without recursion, since a long formula is a deep tree."""
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), ASTNode):
            yield node
            waiting.extend(node.args)


def _is_bar(node: Any) -> bool:
    return isinstance(node, ASTNode) and node.operator.symbol == "|"


def _is_same_token(first: Any, second: Any) -> bool:
    return isinstance(first, Token) and isinstance(second, Token) and first.token == second.token
