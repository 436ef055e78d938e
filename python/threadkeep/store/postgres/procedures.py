"""All the store's procedures as one PL/pgSQL function.

It takes the calls' names in one array and their arguments in one array per type. So a batch of any
size and shape is the same short statement, and the server plans each step once per connection,
behind a pooler too. Its name carries a hash of its text, so that releases can share a database.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from threadkeep.errors import InvalidInput
from threadkeep.store.postgres.dialect import DURABLE, LOCK_TIMEOUT, identifier, literal, translate
from threadkeep.store.postgres.values import KINDS, Statement, bind_arrays
from threadkeep.store.sql import PROCEDURES, Call, Must, Procedure, Require
from threadkeep.store.threads import append_block

REFUSED = "TK001"
"""The SQLSTATE that a guard raises, with its reason as the message."""

_ARRAYS = {"_calls": KINDS["TEXT"], "_threads": KINDS["TEXT"]} | {f"_{kind.name}s": kind for kind in KINDS.values()}
_ARRAY_KINDS = list(_ARRAYS.values())


class Procedures:
    def __init__(self, schema: str) -> None:
        definition = _definition(schema)
        self.name = f"call_{hashlib.sha256(definition.encode()).hexdigest()[:16]}"
        function = f"{identifier(schema)}.{self.name}"
        self.create = f"CREATE FUNCTION {function} {definition}"
        self._sql = f"SELECT {function}({', '.join(f'${n + 1}' for n in range(len(_ARRAYS)))})".encode()
        self._array_numbers = {
            name: [0, *(2 + list(KINDS).index(kind) for kind in procedure.parameters.values())]
            for name, procedure in PROCEDURES.items()
        }

    def statement(self, calls: Sequence[Call]) -> Statement:
        arrays: list[list[Any]] = [[] for _ in _ARRAYS]
        for call in calls:
            numbers = self._array_numbers[call[0]]
            if len(call) != len(numbers):
                raise InvalidInput(f"{call[0]} takes {len(numbers) - 1} arguments, not {len(call) - 1}")
            for number, value in zip(numbers, call, strict=True):
                arrays[number].append(value)
        if len(threads := {call[1] for call in calls if PROCEDURES[call[0]].on_thread}) > 1:
            arrays[1] += threads
        return bind_arrays(self._sql, _ARRAY_KINDS, arrays)


def _definition(schema: str) -> str:
    # Locking a batch's threads in one order keeps it from deadlocking with another process's.
    # Nearly every write appends a block, so that call is looked for first.
    body = f"""
        DECLARE _call text; _setting text; {" ".join(f"_{kind.name}s_used int := 0;" for kind in KINDS.values())}
        BEGIN
            _setting := {DURABLE};
            IF cardinality(_threads) > 0 THEN
                PERFORM FROM {identifier(schema)}.threads WHERE thread = ANY(_threads) ORDER BY thread FOR UPDATE;
            END IF;
            FOREACH _call IN ARRAY _calls LOOP
                IF _call = {literal(append_block.name)} THEN {_steps(append_block, schema)}
                ELSE {_dispatch(sorted(PROCEDURES.keys() - {append_block.name}), schema)} END IF;
            END LOOP;
        END"""
    # Steps go by key. A plan made while a table is small must not go on scanning it as it grows.
    return f"""({", ".join(f"{name} {kind.name}[]" for name, kind in _ARRAYS.items())}) RETURNS void LANGUAGE plpgsql
        SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
        SET lock_timeout = '{LOCK_TIMEOUT}' AS {literal(body)}"""


def _dispatch(names: list[str], schema: str) -> str:
    """A binary search for `_call`, since every comparison is an expression to set up in each transaction."""
    if len(names) == 1:
        return _steps(PROCEDURES[names[0]], schema)
    middle = len(names) // 2
    return (
        f"""IF _call < {literal(names[middle])} COLLATE "C" THEN\n{_dispatch(names[:middle], schema)}"""
        f"ELSE\n{_dispatch(names[middle:], schema)}END IF;\n"
    )


def _steps(procedure: Procedure, schema: str) -> str:
    used: dict[str, int] = {}
    elements = {}
    for parameter, kind in procedure.parameters.items():
        array = f"_{KINDS[kind].name}s"
        used[array] = used.get(array, 0) + 1
        element = f"{array}[{array}_used + {used[array]}]"
        elements[parameter] = f'({element} COLLATE "C")' if kind == "TEXT" else element

    def sql(text: str) -> str:
        return translate(text, schema, elements.__getitem__)

    def refuse(condition: str, reason: str) -> str:
        return f"IF {condition} THEN RAISE USING ERRCODE = '{REFUSED}', MESSAGE = {literal(reason)}; END IF;\n"

    body = ""
    for step in procedure.steps:
        match step:
            case Must(change, reason):
                body += f"{sql(change)};\n{refuse('NOT FOUND', reason)}"
            case Require(condition, reason):
                body += refuse(f"({sql(condition)}) IS NOT TRUE", reason)
            case _:
                body += re.sub(r"^\s*SELECT\b", "PERFORM", sql(step)) + ";\n"  # one that only locks rows
    return body + "".join(f"{array}_used := {array}_used + {count};\n" for array, count in used.items())
