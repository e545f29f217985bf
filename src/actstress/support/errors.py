"""Errors caused by user input, and how commands print them."""

import codecs
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from io import TextIOWrapper

MAX_LISTED_CHOICES = 20
# A backslash escape would be ambiguous next to digits: −0.85 would print as \u22120.85.
ASCII_REPLACEMENTS = {
    "−": "-",
    "→": "->",
    "×": "x",
    "÷": "/",
    "–": "-",
    "“": '"',
    "”": '"',
    "∞": "inf",
}


class UserError(ValueError):
    """Raised for invalid input. The message states the cause and how to fix it."""


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> UserError:
    """Create the error for a `name` that is not in `choices`, suggesting the closest match.

    `kind` is what the name denotes, such as "activation". With no close match, the message lists
    the choices, unless there are over `MAX_LISTED_CHOICES`.
    """
    choices = list(choices)
    min_similarity = 0.6 if len(choices) <= MAX_LISTED_CHOICES else 0
    matches = get_close_matches(str(name), choices, n=1, cutoff=min_similarity)
    hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"
    return UserError(f"unknown {kind} {name!r}; {hint}")


def format_error(error: BaseException) -> str:
    """Format `error` on one line, prefixed with its type unless it is a `UserError`."""
    prefix = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return " ".join(f"{prefix}{error}".split())


@contextmanager
def handle_command_errors() -> Iterator[None]:
    """Exit with a one-line message on a user, OS or out-of-memory error, or an interrupt.

    Any other exception is a bug, and keeps its traceback.
    """
    codecs.register_error("actstress", _replace_with_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="actstress")  # the console may not be UTF-8
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except (MemoryError, RuntimeError) as error:
        # Match `torch.OutOfMemoryError` by name, as the command may not have imported torch.
        if not type(error).__name__.endswith("MemoryError"):
            raise
        sys.exit("error: out of memory; use smaller batches or networks, or another device")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def _replace_with_ascii(error: UnicodeError) -> tuple[str, int]:
    """Handle a codec error: return ASCII for the unencodable text, and the index to resume at."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(str.maketrans(ASCII_REPLACEMENTS))
    return text.encode("ascii", "backslashreplace").decode(), error.end
