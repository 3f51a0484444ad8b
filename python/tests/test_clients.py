"""The waits and statements of real clients, each in an interpreter of its own."""

import http.server
import textwrap
import threading

import pytest

from backends import mariadb, postgresql, redis_server
from support import python

START = """
import asyncio, contextlib, os, shmstat
from probe import statements, waited
PORT = int(os.environ["PORT"])
shown = shmstat.activity("test")
"""


@pytest.fixture
def check(folder):
    def run(code, port=0):
        done = python(START + textwrap.dedent(code), SHMSTAT_SEGMENT=folder / "s", PORT=port)
        assert done.stderr == ""

    return run


def test_postgresql(check):
    code = """
        import asyncpg, psycopg, psycopg.sql, psycopg2, psycopg2.extras, psycopg2.sql
        where = {"host": "127.0.0.1", "port": PORT, "user": "postgres"}

        for driver in psycopg, psycopg2:
            with shown:
                connection = driver.connect(**where)
                assert waited() == "db:connect"
                cursor = connection.cursor()
                assert waited(cursor.execute("CREATE TEMP TABLE t (a int)")) == "db:query"
                cursor.executemany("INSERT INTO t VALUES (%s)", [(1,), (2,)])
                assert waited() == "db:insert"
                assert waited(cursor.execute(query="UPDATE t SET a = 3")) == "db:update"
                sql = driver.sql
                cursor.execute(sql.SQL("SELECT a + {} FROM t").format(sql.Literal(4)))
                assert (waited(), cursor.fetchall()) == ("db:select", [(7,), (7,)])
                with connection.cursor("named") as named:
                    named.execute("SELECT a + 1 FROM t")
                    assert named.fetchone() == (4,)
                assert waited(connection.commit()) == "db:commit"
                with contextlib.suppress(driver.Error):
                    cursor.execute("DELETE FROM missing")
                assert waited() == "db:delete"
                connection.close()

        extras = psycopg2.extras
        for factory in ({"cursor_factory": extras.RealDictCursor},
                        {"connection_factory": extras.RealDictConnection}):
            cursor = psycopg2.connect(**where, **factory).cursor()
            cursor.execute("SELECT 5 AS five")
            assert isinstance(cursor, extras.RealDictCursor) and cursor.fetchone() == {"five": 5}

        @shown
        async def main():
            connection = await psycopg.AsyncConnection.connect(**where)
            assert waited() == "db:connect"
            assert waited(await connection.execute("SELECT 6")) == "db:select"
            await connection.close()
            connection = await asyncpg.connect(**where)
            assert waited() == "db:connect"
            assert waited(await connection.execute("CREATE TEMP TABLE t (a int)")) == "db:query"
            assert waited(await connection.execute("UPDATE t SET a = $1", 1)) == "db:update"
            await connection.executemany("INSERT INTO t VALUES ($1)", [(1,)])
            assert await connection.fetchval("SELECT 7") == 7
            assert await (await connection.prepare("SELECT 8")).fetchval() == 8
            await connection.close()

        asyncio.run(main())
        assert statements() == {
            "CREATE TEMP TABLE t (a int)": (3, 0),
            "INSERT INTO t VALUES (...)": (3, 0),
            "UPDATE t SET a = ?": (3, 0),
            "SELECT a + ? FROM t": (4, 0),
            "COMMIT": (2, 0),
            "DELETE FROM missing": (2, 2),
            "SELECT ? AS five": (2, 0),
            "SELECT ?": (3, 0),
        }, statements()
    """
    with postgresql() as port:
        check(code, port)


def test_mysql(check):
    code = r"""
        import pymysql
        with shown:
            connection = pymysql.connect(host="127.0.0.1", port=PORT, autocommit=None)
            assert waited() == "db:connect"
            cursor, values = connection.cursor(), ("it's\\", "secret")
            for mode in "", "NO_BACKSLASH_ESCAPES":
                cursor.execute("SET sql_mode = %s", [mode])
                assert waited(cursor.execute("SELECT %s, %s", values)) == "db:select"
                assert cursor.fetchone() == values
            assert waited(connection.commit()) == "db:commit"
        expected = {"SET sql_mode = ?": (2, 0), "SELECT ?, ?": (2, 0), "COMMIT": (1, 0)}
        assert statements() == expected, statements()
    """
    with mariadb() as port:
        check(code, port)


def test_sqlite_also_with_factories_and_under_django(check):
    check("""
        import sqlite3, sys, django.conf, django.db
        from probe import request

        class Mine(sqlite3.Connection):
            def execute(self, sql):
                return super().execute(sql.upper())

        with shown:
            connection = sqlite3.connect(":memory:")
            assert waited() == "db:connect"
            connection.create_function("waits", 0, lambda: " ".join(request()["waits"]))
            assert connection.execute("SELECT waits()").fetchall() == [("db:select",)]
            connection.row_factory = sqlite3.Row
            assert connection.cursor().execute("SELECT 1 AS a").fetchone()["a"] == 1
            with connection:
                connection.executescript("CREATE TABLE t (a)")
                connection.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)])
            assert waited() == "db:commit"
            mine = sqlite3.dbapi2.connect(":memory:", 5, 0, None, True, Mine)
            assert isinstance(mine, Mine) and mine.execute("select 'a'").fetchone() == ("A",)
        # In Python 3.10, `executescript` calls `commit` too.
        commits = 2 if sys.version_info < (3, 11) else 1
        assert statements() == {"COMMIT": (commits, 0)} | dict.fromkeys(
            ["SELECT waits()", "SELECT ? AS a", "CREATE TABLE t (a)", "INSERT INTO t VALUES (...)",
             "SELECT ?"], (1, 0)), statements()

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        django.conf.settings.configure(DATABASES={"default": database})
        django.setup()
        assert django.db.connection.cursor().execute("SELECT %s", [2]).fetchone() == (2,)
        assert statements()["SELECT ?"] == (2, 0)
    """)


def test_redis_and_the_bound_on_names_across_processes(check):
    code = """
        import redis, redis.asyncio
        client = redis.Redis("127.0.0.1", PORT)
        with shown:
            assert waited(client.set("a", 1)) == "cache:set"
            assert waited(client.execute_command("GET a")) == "cache:get"
            assert waited(client.pipeline().incr("a").execute()) == "cache:pipeline"

        @shown
        async def main():
            async with redis.asyncio.Redis(host="127.0.0.1", port=PORT) as client:
                assert (await client.get("a"), waited()) == (b"2", "cache:get")
                assert waited(await client.pipeline().get("a").execute()) == "cache:pipeline"

        asyncio.run(main())
        names = set()
        with shown:
            for number in range(70):
                with contextlib.suppress(redis.ResponseError):
                    client.execute_command(f"odd{os.getpid()}-{number}")
                names.add(waited())
        assert "cache:request" in names and len(names) == NAMES, names
    """
    with redis_server() as port:
        check(code.replace("NAMES", "64 - 3 + 1"), port)
        check(code.replace("NAMES", "1"), port)


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")


def test_http_clients(check):
    code = """
        import httpx, requests, urllib3
        url = f"http://127.0.0.1:{PORT}/secret"
        os.environ["no_proxy"] = "*"

        def forget():
            with shmstat.wait("test:other"):
                pass

        with shown:
            for get in requests.get, httpx.get:
                forget()
                assert (get(url).text, waited()) == ("ok", "http:127.0.0.1")
            forget()
            response = urllib3.request("GET", url, preload_content=False)
            assert waited() == "http:127.0.0.1"
            forget()
            assert (response.read(), waited()) == (b"ok", "http:127.0.0.1")

        @shown
        async def main():
            async with httpx.AsyncClient() as client:
                assert ((await client.get(url)).text, waited()) == ("ok", "http:127.0.0.1")

        asyncio.run(main())
    """
    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            check(code, server.server_port)
        finally:
            server.shutdown()
            thread.join()
