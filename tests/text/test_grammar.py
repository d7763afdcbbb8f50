"""Grammars, against hassil's own matcher and sampler."""

from pathlib import Path

import hassil
import pytest
from hassil.sample import sample_intents
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from kasr.contracts import Normalization
from kasr.errors import UsageError
from kasr.recipe import yaml12
from kasr.text import normalize
from kasr.text.grammar import Meaning, read_grammar

HOME, RULES = ROOT / "examples/home.yaml", Normalization()


def graph_of(content, name="grammar.yaml"):
    Path(name).write_text(content if isinstance(content, str) else yaml12.dump(content), "utf-8")
    return read_grammar(Path(name), RULES)


def grammar(*sentences, **more):
    return {"language": "en", "intents": {"Do": {"data": [{"sentences": list(sentences)}]}}, **more}


def sentences(graph, node=0):
    ends = {""} if node in graph.finals else set()
    return ends | {f"{arc.text} {rest}".strip() for arc in graph.leaving[node] for rest in sentences(graph, arc.target)}


def test_each_sentence_of_the_example_means_what_hassil_says():
    graph, intents = read_grammar(HOME, RULES), hassil.Intents.from_files([HOME])
    written = {normalize(text, RULES) for _, text in sample_intents(intents, language="en", expand_ranges=True)}
    spoken = {text for text in written if not any(map(str.isdigit, text))}
    assert {text for text in sentences(graph) if "please" not in text} == spoken and len(spoken) > 400
    for text in sorted(spoken)[::7]:
        expected = hassil.recognize(text, intents, language="en")
        slots = {name: each.value for name, each in expected.entities.items()}
        assert graph.meaning(f"please {text}") == graph.meaning(text) == Meaning(expected.intent.name, slots)
    assert graph.meaning("turn on the") == graph.meaning("please") == Meaning(None, {})


def groups(inner):
    several = st.lists(inner, min_size=2, max_size=3)
    forms = [("({})", "|"), (" ({}) ", ";"), ("{}", " "), ("{}", "")]
    return st.one_of(inner.map("[{}]".format), *(several.map(glue.join).map(form.format) for form, glue in forms))


@given(st.recursive(st.sampled_from(["a", "b", "c d"]), groups, max_leaves=6))
def test_any_template_has_the_sentences_that_hassil_lists(template):
    expected = {" ".join(text.split()) for _, text in sample_intents(hassil.Intents.from_dict(grammar(template)))}
    assert sentences(graph_of(grammar(template))) == expected - {""}


def test_a_grammar_of_astronomically_many_sentences_stays_small():
    graph = graph_of(grammar(" ".join(["[<digit>]"] * 30), expansion_rules={"digit": "(a|b|c|d|e|f|g|h|i|j)"}))
    assert len(graph.arcs) < 5000 and graph.meaning("j i h g f e d c b a " * 3).intent == "Do"


def test_values_keep_their_types_and_a_spoken_slot_replaces_a_fixed_one():
    lists = {
        "n": {"range": {"from": -1, "to": 1, "fractions": "halves", "multiplier": 2}},
        "v": {"values": [{"in": "yes", "out": True}, {"in": "one", "out": 1}, "big [red] Car"]},
    }
    content = grammar("to {n:level}", "say {v}", "see {@v}", lists=lists)
    content["intents"]["Do"]["data"][0]["slots"] = {"level": "fixed"}
    graph = graph_of(content)
    assert [graph.meaning(f"to {text}").slots for text in ("minus one", "one point five")] == [
        {"level": -2},
        {"level": 3},
    ]
    assert [repr(graph.meaning(f"say {text}").slots["v"]) for text in ("yes", "one")] == ["True", "1"]
    assert graph.meaning("say big red car").slots["v"].lower() == "big red car"
    assert graph.meaning("see yes").slots == {"level": "fixed"}


def test_a_list_of_phrases_is_a_grammar_in_any_script():
    graph = graph_of("language: ZH\n# lights\n打开[客厅]灯\n\nStop, now!\n", "phrases.txt")
    assert graph.language == "zh" and graph.words == sorted([*"打开客厅灯", "stop", "now"])
    assert [graph.meaning(text).intent for text in ("打开灯", "stop now")] == ["打开[客厅]灯", "Stop, now!"]
    assert graph_of(["yes", "no"]).meaning("no").intent == "no"


HEAD = "language: en\nintents:\n  Do:\n    data:\n      - sentences:\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + "        - ok\n        - (a|b\n", "7: the brackets of"),
        (HEAD + "        - {room}\n", "6: expected a sentence. Put a template in double quotes"),
        (HEAD + "        - go {rom}\nlists:\n  room: {values: [a]}", "6: there is no list {rom}. Did you mean 'room'"),
        (HEAD + "        - go <x>\n", "6: there is no rule <x>"),
        (HEAD + "        - <a>\nexpansion_rules:\n  a: <b>\n  b: x [<a>]", "9: rules cannot be recursive"),
        (HEAD + "        - a {x}\nlists:\n  x: {wildcard: true}", "8: the list x needs `values`"),
        (HEAD + "        - a {x}\nlists:\n  x: {values: [{in: 'b {x}', out: 1}]}", "8: the list x cannot contain"),
        (HEAD + "        - a {x}\nlists:\n  x:\n    range: {from: 5, to: 1}", "8: a range needs whole numbers"),
        (HEAD + "        - a {0..99999:x}\n", "6: a range has at most 10,000"),
        (HEAD + "        - (a;b;c;d;e;f;g)\n", "6: a permutation has at most 6"),
        (HEAD.replace("en\n", "mdw\n") + "        - a {1..2:x}\n", "6: kasr cannot spell 1 in mdw"),
        (HEAD.replace("sentences", "sentence") + "        - a\n", "5: unknown key sentence. Did you mean 'sentences'"),
        (HEAD.replace("language: en\n", "") + "        - a\n", ": expected the code of the grammar's language"),
        (HEAD + "        - '?!'\n", ": the grammar has no words"),
        ("data: {train: a.csv}", "1: unknown key data"),
        ("", ": expected a grammar"),
    ],
)
def test_a_mistake_names_its_line(content, message):
    with pytest.raises(UsageError) as caught:
        graph_of(content)
    assert str(caught.value).startswith(f"grammar.yaml:{message.removeprefix(':')}")


@pytest.mark.parametrize("template", ["<r0>", "(a|b)" * 40])
def test_a_grammar_that_explodes_is_refused(template):
    rules = {f"r{index}": f"(<r{index + 1}> a|<r{index + 1}> b) <r{index + 1}>" for index in range(18)} | {"r18": "c"}
    with pytest.raises(UsageError, match="the grammar has over"):
        graph_of(grammar(template, expansion_rules=rules))
