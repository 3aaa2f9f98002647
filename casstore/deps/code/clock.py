"""What code does with the clock. To time itself, or to log the time, changes no result."""

import ast
import enum
import re
from functools import lru_cache

from ..loading import Scope
from .callees import callee_of, renamed, spelt_out
from .meaning import LOG_METHODS, last_name


class Use(enum.Enum):
    DATE = enum.auto()
    CLOCK = enum.auto()


NAMES = frozenset({
    "time", "time_ns", "now", "utcnow", "today", "strftime", "localtime", "gmtime", "ctime",
    "asctime", "datetime64", "Timestamp", "to_datetime",
})  # fmt: skip
"""Code that mentions none of these does not read the clock, unless by a global alias."""

_NOW = re.compile(
    r"(.*\.)?((datetime|Timestamp|DateTime|arrow|pendulum|timezone)\.(now|utcnow|today)"
    r"|time\.(time|time_ns|localtime|gmtime|ctime|asctime))"
)
_TIMER = re.compile(r"(?i)start|begin|began|since|deadline|elapsed|last|prev|^_?(t\d?|ti[ck]|st)$")
_OF_THE_DATE = {"date", "year", "month", "day", "weekday", "isoweekday", "tm_year", "tm_yday"}
_SHOWING = {*LOG_METHODS, "print", "pprint", "echo", "set_description", "set_postfix", "sleep"}
_SHOWING |= {"add_scalar", "log_metric", "log_metrics", "seed"}


def uses_in(tree: ast.AST, scope: Scope) -> set[Use]:
    """`scope` has the globals that the code's names lead to, as far as they are known."""
    calls = _calls_in(tree)
    found = {node: use for node, name in calls if (use := _use_of(node, spelt_out(name, scope)))}
    if not found:
        return set()
    flow = _Flow(tree, found)
    return set(filter(None, map(flow.result_of, found, found.values())))


@lru_cache(maxsize=4096)
def _calls_in(tree: ast.AST) -> list[tuple[ast.Call, str]]:
    """Return the calls with few arguments, each with its callee as the code's imports spell it."""
    aliases, calls = {}, []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            aliases.update({each.asname or each.name: module + each.name for each in node.names})
        elif isinstance(node, ast.Call) and len(node.args) < 3 and (name := callee_of(node)):
            calls.append((node, name))
    return [(node, renamed(name, aliases.get(name.partition(".")[0]))) for node, name in calls]


def _use_of(call: ast.Call, name: str) -> Use | None:
    if name == "date.today" or name.endswith(".date.today"):
        return Use.DATE
    if name == "time.strftime":
        return _by_format(call) if len(call.args) < 2 else None
    if name.endswith(("datetime64", "Timestamp", "to_datetime")):
        given = getattr(call.args[0], "value", None) if call.args else None
        return Use.CLOCK if given in ("now", "today") else None
    is_given_a_time = name.startswith("time.") and call.args
    return Use.CLOCK if _NOW.fullmatch(name) and not is_given_a_time else None


def _by_format(call: ast.Call) -> Use | None:
    text = getattr(call.args[0], "value", None) if call.args else None
    fields = set(re.findall("%(.)", text)) - {"z", "Z"} if isinstance(text, str) else {"H"}
    return None if not fields else Use.DATE if fields <= set("YymdjaAbBFDew") else Use.CLOCK


class _Flow:
    """Follows each reading of the clock through a function's own variables."""

    def __init__(self, tree: ast.AST, readings: dict[ast.Call, Use]) -> None:
        self._parents = {it: node for node in ast.walk(tree) for it in ast.iter_child_nodes(node)}
        self._readings = readings
        self._variables = {
            target.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign | ast.NamedExpr | ast.AnnAssign) and node.value
            if any(each in readings for each in ast.walk(node.value))
            for target in ast.walk(node)
            if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store)
        }
        self._followed: set[str] = set()

    def result_of(self, node: ast.AST, use: Use) -> Use | None:
        """Say how much of the time can reach the result, from this expression."""
        parent = self._parents.get(node)
        match parent:
            case ast.BinOp(left, ast.Sub(), right) | ast.Compare(left, _, [right]):
                if use is Use.CLOCK and self._is_a_time(right if node is left else left):
                    return None
            case ast.Attribute(_, name) if name in _OF_THE_DATE and self._is_local(node):
                use = Use.DATE
            case ast.Attribute(_, "strftime") if self._is_local(node):
                if isinstance(call := self._parents.get(parent), ast.Call):
                    use = _by_format(call) or use if use is Use.CLOCK else use
            case ast.Call() if node is not parent.func and last_name(parent) in _SHOWING:
                return use if last_name(parent) == "seed" else None
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                return self._through(name, use)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple()):
                found = [
                    self._through(last_name(each), use)
                    for each in targets
                    if _TIMER.search(last_name(each))
                ]
                return next(filter(None, found), None) if found else use
            case ast.Assign([ast.Attribute(_, name)]) if _TIMER.search(name):
                return None
            case ast.Expr():
                return (
                    use
                    if isinstance(node, ast.Call | ast.Yield) and node not in self._readings
                    else None
                )
            case ast.stmt() | None:
                return use
        return self.result_of(parent, use)

    def _is_local(self, node: ast.AST) -> bool:
        """Say whether a time is in the zone that today's date is."""
        return isinstance(node, ast.Call) and not (
            node.args or node.keywords or "utc" in last_name(node)
        )

    def _is_a_time(self, node: ast.AST) -> bool:
        if node in self._readings:
            return True
        if isinstance(node, ast.BinOp):
            return self._is_a_time(node.left) or self._is_a_time(node.right)
        name = last_name(node) if isinstance(node, ast.Name | ast.Attribute) else ""
        is_a_day = "date" in name.lower() or "day" in name.lower()
        return name in self._variables or bool(_TIMER.search(name) and not is_a_day)

    def _through(self, variable: str, use: Use) -> Use | None:
        if variable in self._followed:
            return None
        self._followed.add(variable)
        loads = [
            node
            for node in self._parents
            if isinstance(node, ast.Name) and node.id == variable and isinstance(node.ctx, ast.Load)
        ]
        found = {self.result_of(each, use) for each in loads}
        return Use.CLOCK if Use.CLOCK in found else Use.DATE if Use.DATE in found else None
