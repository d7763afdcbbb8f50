"""Reads a grammar's file. hassil parses each template, and every mistake is reported with its line."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kasr.contracts import LANGUAGE_CODE, Normalization
from kasr.errors import UsageError, suggest
from kasr.io import storage
from kasr.recipe import yaml12
from kasr.recipe.yaml12 import Located
from kasr.text.grammar.graph import Fragments, Tags, WordGraph

YAML_SUFFIXES = (".yaml", ".yml")
MAX_DEPTH, MAX_PERMUTED, MAX_NUMBERS, MAX_TEMPLATE_CHARACTERS = 20, 6, 10_000, 5_000
_FRACTIONS = {None: 1, "halves": 2, "tenths": 10}
_TOP_KEYS = ("language", "intents", "lists", "expansion_rules", "skip_words", "settings", "responses")
#: A block's other keys in hassil concern responses and context, which a recogniser does not have.
_BLOCK_KEYS = (
    *("sentences", "slots", "lists", "expansion_rules", "response", "metadata", "settings", "required_keywords"),
    *("requires_context", "excludes_context", "inferred_domain", "name_domains", "example"),
)


def read_grammar(path: Path, rules: Normalization) -> WordGraph:
    """A YAML file in hassil's format, or else a phrase on each line, which is also its intent."""
    if not path.is_file():
        raise UsageError(f"{path}: no such grammar. Give a YAML file in hassil's format, or a list of phrases.")
    if path.stat().st_size > 4 * yaml12.MAX_CHARACTERS:
        raise UsageError(
            f"{path}: this is too large to be a grammar. The limit is {yaml12.MAX_CHARACTERS:,} characters."
        )
    if path.suffix.lower() in YAML_SUFFIXES:
        grammar = yaml12.parse(storage.read_text(path), str(path), located=True)
    else:
        grammar = [Located.at(line, number) for number, line in storage.read_lines(path) if not line.startswith("#")]
    return _Compiler(path).compile(_from_phrases(grammar) if isinstance(grammar, list) else grammar, rules)


def _from_phrases(phrases: list[Any]) -> dict[str, Any]:
    """The first line may be `language: CODE`."""
    stated = re.fullmatch(r"language:\s*(\S+)", str(phrases[0])) if phrases else None
    intents = {phrase if isinstance(phrase, str) else str(phrase): phrase for phrase in phrases[bool(stated) :]}
    language = Located.at(stated[1], 1) if stated else "en"
    return {
        "language": language,
        "intents": {name: {"data": [{"sentences": [each]}]} for name, each in intents.items()},
    }


@dataclass(frozen=True)
class _Scope:
    """The lists and rules that a template can name, the rules that it lies inside, and its line."""

    lists: Mapping[str, Any]
    rules: Mapping[str, Any]
    inside: tuple[str, ...] = ()
    line: int = 0


class _Compiler:
    """Each method that takes a node adds something after it, and returns the node at its end."""

    def __init__(self, path: Path) -> None:
        self._path, self._graph, self._language = path, Fragments(str(path)), ""
        self._parse = functools.cache(self._parsed)

    def compile(self, grammar: Any, rules: Normalization) -> WordGraph:
        graph, grammar = self._graph, self._mapping(grammar, "a grammar", "", _TOP_KEYS)
        self._language = language = re.sub("^[A-Z]+", lambda code: code[0].lower(), str(grammar.get("language") or ""))
        if not re.fullmatch(LANGUAGE_CODE, language):
            raise self._error(
                grammar.get("language"), "expected the code of the grammar's language, as in `language: en`."
            )
        scope, skipped = self._scope(grammar, _Scope({}, {})), self._list(grammar.get("skip_words") or [], "skip_words")
        start, end = self._optional(0, skipped, scope), graph.node()
        for name, intent in self._mapping(grammar.get("intents"), "`intents`, by name", language).items():
            for block in self._list(self._mapping(intent, "an intent's `data`", name).get("data"), "data", name):
                block = self._mapping(block, "a block with `sentences`", name, _BLOCK_KEYS)
                slots = self._mapping(block.get("slots") or {}, "`slots`, by name", name)
                tags = ((None, str(name)), *((str(key), self._value(value, key)) for key, value in slots.items()))
                # The tags come first, so that a slot that is spoken replaces a fixed one.
                graph.link(start, first := graph.node(), _line(name), tags)
                for sentence in self._list(block.get("sentences"), "sentences", next(iter(block), name)):
                    graph.link(self._template(first, sentence, self._scope(block, scope), name), end, _line(sentence))
        return graph.words(self._optional(end, skipped, scope), language, rules)

    def _optional(self, node: int, phrases: Sequence[Any], scope: _Scope) -> int:
        node, end = self._graph.text(node, " ", 0), self._graph.node()
        for last in (node, *(self._template(node, phrase, scope) for phrase in phrases)):
            self._graph.link(last, end, 0)
        return self._graph.text(end, " ", 0)

    def _scope(self, section: Mapping[str, Any], outer: _Scope) -> _Scope:
        lists, rules = (
            self._mapping(section.get(key) or {}, f"`{key}`, by name", next(iter(section), ""))
            for key in ("lists", "expansion_rules")
        )
        return _Scope({**outer.lists, **lists}, {**outer.rules, **rules})

    def _template(self, node: int, template: Any, scope: _Scope, near: Any = None) -> int:
        if isinstance(template, Mapping | list) or template is None:
            first = next(iter(template or ()), None)
            raise self._error(first if _line(first) else near, "expected a sentence. Put a template in double quotes.")
        text = Located.at(
            str(template).lower() if isinstance(template, bool) else str(template), _line(template) or scope.line
        )
        return self._expression(node, self._parse(text), replace(scope, line=text.line))

    def _parsed(self, template: Located) -> Any:
        from hassil import parse_sentence
        from hassil.parser import ParseError

        if len(template) > MAX_TEMPLATE_CHARACTERS or not template.strip():
            raise self._error(template, f"expected a template of 1 to {MAX_TEMPLATE_CHARACTERS:,} characters.")
        try:
            return parse_sentence(template).expression
        except (ParseError, AssertionError, ValueError, IndexError, RecursionError) as error:
            message = f"the brackets of {template[:80]!r} do not match, are empty or are nested too deeply."
            raise self._error(template, message) from error

    def _expression(self, node: int, expression: Any, scope: _Scope) -> int:
        from hassil import expression as kinds

        graph = self._graph
        if isinstance(expression, kinds.TextChunk):
            return graph.text(node, expression.original_text, scope.line)
        if isinstance(expression, kinds.RuleReference):
            name = self._known(expression.rule_name, scope.rules, "rule <{}>", scope)
            if name in scope.inside or len(scope.inside) == MAX_DEPTH:
                chain = " > ".join(f"<{each}>" for each in (*scope.inside, name)[-6:])
                raise self._error(scope, f"rules cannot be recursive, or nested over {MAX_DEPTH} deep: {chain}.")
            return self._template(node, scope.rules[name], replace(scope, inside=(*scope.inside, name)), scope)
        if isinstance(expression, kinds.ListReference):
            return self._slot(node, expression, scope)
        if isinstance(expression, kinds.Permutation):
            return self._permutation(node, expression.items, scope)
        if isinstance(expression, kinds.Alternative):
            end = graph.node()
            for item in expression.items:
                graph.link(self._expression(node, item, scope), end, scope.line)
            return end
        return functools.reduce(lambda last, item: self._expression(last, item, scope), expression.items, node)

    def _permutation(self, node: int, items: Sequence[Any], scope: _Scope) -> int:
        """There is a node for each set of the items that has been said."""
        if len(items) > MAX_PERMUTED:
            raise self._error(scope, f"a permutation has at most {MAX_PERMUTED} parts, found {len(items)}.")
        nodes = [node, *(self._graph.node() for _ in range(2 ** len(items) - 1))]
        for said, (index, item) in itertools.product(range(len(nodes)), enumerate(items)):
            if not said >> index & 1:
                self._graph.link(self._expression(nodes[said], item, scope), nodes[said | 1 << index], scope.line)
        return nodes[-1]

    def _slot(self, node: int, reference: Any, scope: _Scope) -> int:
        graph, end, name = self._graph, self._graph.node(), reference.list_name
        key: Any
        entry: Mapping[str, Any]
        if inline := reference.get_inline_range():
            key, entry = scope, {"range": dict(zip(("from", "to", "step"), inline, strict=True))}
        else:
            self._known(name, scope.lists, "list {{{}}}", scope)
            key = next(each for each in scope.lists if each == name)
            entry = self._mapping(scope.lists[name], "a list's `values` or `range`", key)
        if "values" not in entry and "range" not in entry:
            raise self._error(key, f"the list {name} needs `values` or a `range`. A wildcard cannot be recognised.")
        values = self._numbers(entry["range"], key) if "range" in entry else self._values(entry["values"], key)
        for text, value in values:
            own = replace(scope, inside=(*scope.inside, f"{{{name}}}"), line=_line(text) or _line(key))
            if own.inside[-1] in scope.inside:
                raise self._error(own, f"the list {name} cannot contain itself.")
            last = self._template(node, text, own) if _is_template(text) else graph.text(node, text, own.line)
            tags: Tags = () if reference.is_capture else ((reference.slot_name, value),)
            graph.link(last, end, own.line, tags)
        return end

    def _values(self, values: Any, key: Any) -> Iterator[tuple[str, Any]]:
        """Each way to say a value, with that value. Without `out`, it is what was said."""
        from hassil.sample import sample_expression

        for value in self._list(values, "values", key):
            given = value if isinstance(value, Mapping) else {"in": value}
            if isinstance(said := given.get("in"), Mapping | list | None):
                raise self._error(next(iter(given), key), "expected a value, or its `in` and `out`. Quote a template.")
            text = Located.at(str(said).lower() if isinstance(said, bool) else str(said), _line(said) or _line(key))
            if "out" in given or not _is_template(text):
                yield text, self._value(given.get("out", said), text)
                continue
            if re.search(r"[<{]", text):
                raise self._error(text, "a value that names a rule or a list needs an `out`.")
            for form in itertools.islice(sample_expression(self._parse(text)), MAX_NUMBERS * 100):
                yield Located.at(form, text.line), " ".join(form.split())

    def _numbers(self, limits: Any, key: Any) -> Iterator[tuple[str, Any]]:
        """Each number in words, in all its grammatical forms."""
        limits = self._mapping(limits, "a range's `from` and `to`", key)
        first, last, step, factor = (limits.get(name, 1) for name in ("from", "to", "step", "multiplier"))
        parts = _FRACTIONS.get(limits.get("fractions") and str(limits["fractions"]))
        whole = all(type(each) is int for each in (first, last, step)) and {"from", "to"} <= limits.keys()
        if not (whole and first <= last and step > 0 and parts and isinstance(factor, int | float)):
            raise self._error(key, "a range needs whole numbers `from` and `to`, in order, and a `step` above 0.")
        if ((last - first) // step + 1) * parts > MAX_NUMBERS or max(-first, last) > 10**12:
            raise self._error(key, f"a range has at most {MAX_NUMBERS:,} numbers, up to 10^12. Use a larger `step`.")
        language = str(limits.get("words_language") or self._language)
        for whole_number, part in itertools.product(range(first, last + 1, step), range(parts)):
            number = round(whole_number + part / parts, 1) if part else whole_number
            if not (forms := spelled_number(number, language)):
                raise self._error(key, f"kasr cannot spell {number} in {language}. List the numbers as `values`.")
            yield from ((form, number if factor == 1 else round(number * factor, 9)) for form in forms)

    def _known(self, name: str, known: Mapping[str, Any], kind: str, scope: _Scope) -> str:
        if name not in known:
            hint = suggest(name, map(str, known)) if known else "Define it."
            raise self._error(scope, f"there is no {kind.format(name)}. {hint}")
        return name

    def _value(self, value: Any, near: Any) -> Any:
        if not isinstance(value, str | int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
            raise self._error(near, "expected a slot's value as text, a number, true or false.")
        return str(value) if isinstance(value, str) else value

    def _mapping(self, value: Any, what: str, near: Any, keys: Sequence[str] = ()) -> Mapping[Any, Any]:
        if not isinstance(value, Mapping):
            raise self._error(value if _line(value) else near, f"expected {what}.")
        for key in value:
            if keys and key not in keys:
                raise self._error(key, f"unknown key {key}. {suggest(str(key), keys)}")
        return value

    def _list(self, value: Any, what: str, near: Any = None) -> list[Any]:
        if not isinstance(value, list) or (near and not value):
            raise self._error(value if _line(value) else near, f"expected `{what}` as a list, with a dash before each.")
        return value

    def _error(self, place: Any, message: str) -> UsageError:
        return UsageError(f"{self._path}{f':{line}' if (line := _line(place)) else ''}: {message}")


def spelled_number(number: float, language: str) -> list[str]:
    """The ways to say a number, or none if Unicode's rules lack the language."""
    try:
        return list(dict.fromkeys(_number_rules(language).format_number(number).text_by_ruleset.values()))
    except (ValueError, KeyError, ArithmeticError):
        return []


@functools.cache
def _number_rules(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    code = language.replace("-", "_")
    return RbnfEngine.for_language(code if code in RbnfEngine.get_supported_languages() else code.partition("_")[0])


def _is_template(text: str) -> bool:
    return bool(re.search(r"[(){}<>\[\]|]", text))


def _line(place: Any) -> int:
    return getattr(place, "line", 0)
