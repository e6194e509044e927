"""What an error's text says, apart from the arguments that it repeats.

Its *gist* is the text without those arguments and without numbers. Stalls with one gist have one cause.
"""

import json
import re
from itertools import islice

from otel_stall.rule.fingerprint import parsed
from otel_stall.rule.patterns import LazyPattern
from otel_stall.rule.waiting import leaves

MAX_CHARS = 2000
"""A longer error is a log or a test's output, and is left as it is."""
_MAX_ARGUMENTS = 64
_NOT_THERE = LazyPattern(
    r"(?i)no such|not[ _]?found|n.t (?:be )?(?:found|find|locate|exist)|not (?:be )?(?:found|find|locate|exist)"
    r"|unable to (?:find|locate)|failed to (?:find|locate)|\bno (?:\w+ ){0,3}(?:found|named|match|result|with\b)"
    r"|non-?existent|\bunknown\b|enoent|\b404\b|keyerror|lookuperror"
)
_TRY_LATER = LazyPattern(
    r"\brate[ _-]?limit|too[ _]?many[ _]?requests|\bthrottl|resource[ _]?exhausted|(?:\b|_)quota(?:\b|_|exceeded)"
    r"|(?:http|status|code|error)\W{0,4}429\b|\boverloaded(?:\b|_)|temporarily unavailable|retry[ _-]after"
    r"|(?:again|retry|back) (?:later|shortly|(?:in|after) (?:\d|an? |some|about))"
)


def without_arguments(error: str, args: object) -> str:
    """Gives one text for "src/a.go needs an approval" and "src/b.go needs an approval"."""
    values = {str(value) for _, value in leaves(parsed(args)) if type(value) in (str, int, float)}
    spellings = {spelt for value in values if len(value) <= len(error) for spelt in (value, json.dumps(value)[1:-1])}
    echoed = sorted((one for one in spellings if one.strip() and one in error), key=lambda one: (-len(one), one))
    for value in echoed[:_MAX_ARGUMENTS]:
        error = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "\x00", error)
    return error


def says_not_there(error: str) -> bool:
    """Such an error is news about the argument, as when an agent probes for files."""
    return _NOT_THERE.compiled.search(error) is not None


def says_try_later(error: str, args: object) -> bool:
    """Whether this is a rate limit, a quota or the like, and not an echo of such a word."""
    search = _TRY_LATER.compiled.search
    return len(error) <= MAX_CHARS and bool(search(error.lower()) and search(without_arguments(error, args).lower()))


_MAX_RESULT_CHARS = 200
_MAX_GIST_ARGUMENTS = 32


def with_zeros_for_arguments(text: str, args: object, failed: bool) -> str:
    """Each text argument that is quoted becomes a number, so that taking out the numbers takes out both.

    >>> with_zeros_for_arguments("order_id must be digits: 'A-17'", {"order_id": "A-17"}, failed=True)
    "order_id must be digits: '0'"
    """
    # Every healthy call pays for this, so a result counts only if it is like "No results for boots".
    if len(text) > (MAX_CHARS if failed else _MAX_RESULT_CHARS):
        return text
    if not failed and isinstance(args, str) and len(args) > MAX_CHARS:
        return text
    args = parsed(args)
    outermost = args.values() if isinstance(args, dict) else (args,)
    if not (failed or any(type(value) is str and value in text for value in outermost)):
        return text
    values = [value for _, value in islice(leaves(args), _MAX_GIST_ARGUMENTS) if type(value) is str]
    if "\\" in text:
        values += [json.dumps(value)[1:-1] for value in values if len(value) <= len(text)]
    quoted = [value for value in values if value in text and value.strip()]
    for value in sorted(quoted, key=lambda value: (-len(value), value)):
        text, *others = text.split(value)
        for after in others:
            is_inside_a_word = text[-1:].isalnum() or after[:1].isalnum()
            text += (value if is_inside_a_word else "0") + after
    return text
