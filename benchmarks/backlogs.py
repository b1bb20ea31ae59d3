"""Fills the delivery table in SQL, on either database. Call it in a process of the site."""

from django.db import connection, transaction

KILOBYTE = "x" * 1022  # With its quotes in JSON.


@transaction.atomic
def fill(upstream, count, path="/orders", body=KILOBYTE, order_key=None, each_path=False, **changes):
    """Store one delivery, and copy it until there are `count`. Returns the first one's id.

    `changes` has the SQL for the columns in which the copies differ. With an order key, they wait in line.
    With `each_path`, they are PUTs to a path each.
    """
    from relay import deliver
    from relay.models import Delivery, Turn

    first = deliver(upstream, "PUT" if each_path else "POST", path, json=body, order_key=order_key).id
    table, prefix = Delivery._meta.db_table, first.hex[:24]
    changes["id"] = {
        "postgresql": f"('{prefix}' || lpad(to_hex(n), 8, '0'))::uuid",
        "sqlite": f"printf('{prefix}%08x', n)",
    }[connection.vendor]
    if order_key:
        changes["run_at"] = "NULL"
    if each_path:
        changes["target"] = "target || '/' || n"
    digest = f"substr(digest, 1, 20) || '{prefix}' || n" if each_path else "digest"
    columns = [field.column for field in Delivery._meta.concrete_fields]
    quoted = [f'"{column}"' for column in columns]
    numbers = (
        f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count - 1})"
    )
    with connection.cursor() as cursor:
        cursor.execute(
            f"{numbers} INSERT INTO {table} ({', '.join(quoted)}) "
            f"SELECT {', '.join(map(changes.get, columns, quoted))} "
            f"FROM numbers, {table} WHERE id = '{first.hex}'"
        )
        if order_key or each_path:
            cursor.execute(
                f"{numbers} INSERT INTO {Turn._meta.db_table} "
                "(delivery_id, digest, key, state, place, overtaken) "
                f"SELECT {changes['id']}, {digest}, key, 'waiting', place, FALSE "
                f"FROM numbers, {Turn._meta.db_table} WHERE delivery_id = '{first.hex}'"
            )
    return first
