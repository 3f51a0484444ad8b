"""Statements are counted by their text, which keeps no literal."""

import random

import pytest

import shmstat
from shmstat._current import tracker

pytestmark = pytest.mark.usefixtures("registry")

PG, MY, LITE = "postgresql", "mysql", "sqlite"


def recorded(system, *statements):
    for sql in statements:
        with tracker.statement(system, sql):
            pass
    [kind] = [kind for kind in shmstat.snapshot()["kinds"] if kind["name"] == "sql_statements"]
    return kind["series"]


CASES = [
    (PG, "SELECT  a1,\n\"B 2\" FROM t2 WHERE x = 'it''s';", 'SELECT a1, "B 2" FROM t2 WHERE x = ?'),
    (PG, r"SELECT 'a\', 'b', E'c\'d', U&'e', x'1f', B'1'", "SELECT ?, ?, ?, ?, ?, ?"),
    (PG, "SELECT E'a'\n'b\\'c'", "SELECT ? ?"),
    (PG, "SELECT $$a'b$$, $é$ $$ c $é$, $1, %s, %(name)s", "SELECT ?, ?, ?, ?, ?"),
    (PG, "SELECT 1, -2.5, .5e-3, 0xFF, 1_000, TRUE, NULL", "SELECT ?, ?, ?, ?, ?, ?, ?"),
    (
        PG,
        "SELECT a - 1, a %(b + 2) WHERE c IS NOT NULL",
        "SELECT a - ?, a %(b + ?) WHERE c IS NOT NULL",
    ),
    (PG, "/* a /* b */ c */ SELECT -- d\n x::int", "SELECT x::int"),
    (PG, "SELECT 'never closed", "SELECT ?"),
    (
        PG,
        "DELETE FROM t WHERE a IN (1) OR b in ( 1, -2,3 )",
        "DELETE FROM t WHERE a IN (...) OR b in (...)",
    ),
    (PG, "SELECT ARRAY['a'::uuid, 'b'::uuid]", "SELECT ARRAY[...]"),
    (PG, "INSERT INTO t (a, b) VALUES (1, NULL), (2, 'x')", "INSERT INTO t (a, b) VALUES (...)"),
    (PG, "INSERT INTO t VALUES (1, now()), (2, now())", "INSERT INTO t VALUES (?, now())"),
    (PG, 'SAVEPOINT "s1_x2"', "SAVEPOINT ?"),
    (PG, 'RELEASE SAVEPOINT "s1_x2"', "RELEASE SAVEPOINT ?"),
    (PG, "ROLLBACK TO SAVEPOINT sa_7", "ROLLBACK TO SAVEPOINT ?"),
    (MY, r"""SELECT 'a\'b', "c\"d", _binary'e', `f 1` # g""", "SELECT ?, ?, ?, `f 1`"),
    (MY, "SELECT 1--'a\nb'", "SELECT ?--?"),
    (MY, b"SELECT '\xff\x00\\''", "SELECT ?"),
    ("mysql without escapes", r"SELECT 'a\', 'b'", "SELECT ?, ?"),
    (LITE, "SELECT ?, ?2, :a, @b, $c, x'00'", "SELECT ?, ?, ?, ?, ?, ?"),
    (
        LITE,
        'SELECT "a" WHERE "a" = "bob" OR b = "t"."c"',
        'SELECT "a" WHERE "a" = ? OR b = "t"."c"',
    ),
    (LITE, "SELECT [Owner's name] WHERE p = 'secret'", "SELECT [Owner's name] WHERE p = ?"),
    (
        LITE,
        'SELECT p BETWEEN "a" AND "b" OR p IS "c" OR p IS NOT "d"',
        "SELECT p BETWEEN ? AND ? OR p IS ? OR p IS NOT ?",
    ),
    (LITE, 'INSERT INTO "t" VALUES ("bob", 1)', 'INSERT INTO "t" VALUES (...)'),
]


@pytest.mark.parametrize(("system", "sql", "text"), CASES, ids=range(len(CASES)))
def test_a_text_has_no_literal(system, sql, text):
    assert [one["text"] for one in recorded(system, sql)] == [text]


def test_runs_that_differ_in_values_share_an_id_that_never_changes():
    with pytest.raises(KeyError), tracker.statement(LITE, "select 'a'"):
        raise KeyError
    [one] = recorded(LITE, "select 1", "select ?")
    total = one["total"]
    assert (one["labels"], total["calls"], total["errors"]) == ([LITE, "02fb7a5a1a5a9a58"], 3, 1)
    assert 0 < total["slowest"] < total["seconds"]


@pytest.mark.parametrize("system", [PG, MY, LITE])
def test_no_text_is_an_error_and_the_busiest_statement_stays(system):
    pieces = [*"'\"`\\$%()[],.-/*#:?@;e1 \n\0é\udc80", "in", "values", "savepoint", "U&", "::"]
    choose = random.Random(1).choices
    nonsense = ["".join(choose(pieces, k=number % 16)) for number in range(3000)]
    huge = ["(" * 100_000, "SELECT " + "é, " * 10_000]
    found = recorded(system, *(sql for one in nonsense + huge for sql in (one, "SELECT busy")))
    assert len(found) <= 1001
    assert max(len(one.get("text", "").encode()) for one in found) <= 4096
    assert [one["total"]["calls"] for one in found if one.get("text") == "SELECT busy"] == [3002]
