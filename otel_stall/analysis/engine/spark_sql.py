"""DuckDB's SQL as Spark's."""

import functools

import sqlglot
from sqlglot import exp

from otel_stall.errors import InputError


@functools.lru_cache(maxsize=256)
def translated(sql: str) -> str:
    try:
        statements = [statement for statement in sqlglot.parse(sql, read="duckdb") if statement]
        if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Describe):
            raise InputError("on Spark, the SQL must be one SELECT")
        tree = statements[0]
        for node in reversed(list(tree.dfs())):  # inner ones first
            if isinstance(node, exp.Select) and node.is_star:
                _keep_column_order(node)
                if node.args.get("qualify"):
                    _filter_outside(node)
            elif isinstance(node, exp.ArgMax | exp.ArgMin):  # DuckDB passes over rows whose value is null
                node.set("expression", exp.case().when(node.this.copy().is_(exp.null()).not_(), node.expression))
            elif isinstance(node, exp.CTE):  # MATERIALIZED is only a hint
                node.set("materialized", None)
            elif isinstance(node, exp.Anonymous) and node.name.lower() == "hash":  # Spark's has only 32 bits
                node.set("this", "xxhash64")
        return tree.sql("spark", comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.ParseError as error:
        place = error.errors[0] if error.errors else {"description": error, "line": 1, "highlight": ""}
        raise InputError(f"SQL, line {place['line']}, at {place['highlight']!r}: {place['description']}") from None
    except sqlglot.errors.SqlglotError as error:
        raise InputError(f"this SQL cannot be put into Spark's dialect: {error}") from None


def _keep_column_order(select: exp.Select) -> None:
    """Spark moves the columns of USING to the front, even in a join that only filters. ON leaves them be."""
    source = select.args.get("from_") or select.args.get("from")
    for join in select.args.get("joins") or ():
        left, right = source.this.alias_or_name if source else "", join.this.alias_or_name
        if join.kind not in ("SEMI", "ANTI") or not left or not right:
            return
        if keys := [key.name for key in join.args.get("using") or ()]:
            join.set("using", None)
            join.set("on", exp.and_(*(exp.column(key, left).eq(exp.column(key, right)) for key in keys)))


def _filter_outside(select: exp.Select) -> None:
    """QUALIFY as a WHERE around the query. sqlglot's own way would add a column to a `SELECT *`."""
    inner = exp.Select()
    for part, value in list(select.args.items()):
        if part not in ("with", "with_", "distinct", "order", "limit", "offset"):
            select.set(part, None)
            inner.set(part, value)
    inner.append("expressions", inner.args.pop("qualify").this.as_("_qualifies"))
    select.select(exp.Star(except_=[exp.column("_qualifies")]), copy=False)
    select.from_(inner.subquery("_qualified", copy=False), copy=False).where("_qualifies", copy=False)
