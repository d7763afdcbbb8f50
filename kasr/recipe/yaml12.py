"""YAML with the scalars of version 1.2. PyYAML's own would read `20:10` as 1210 and `1e-3` as text."""

import itertools
import re
from typing import Any, Self

import yaml

from kasr.errors import UsageError

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
}
#: A recipe is a page of text with some hundred values; one that lists every shard of a corpus has thousands.
MAX_CHARACTERS, MAX_VALUES = 1_000_000, 100_000
_BRACKETED = re.compile(r"\w+\[[^\[\]]*\]")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {}  # noqa: RUF012

    def construct_document(self, node: Any) -> Any:
        """Limits the number of values with aliases expanded, which stops recursive and exponential aliases."""
        pending, count = [node], 1
        while pending:
            each = pending.pop()
            if not isinstance(each, yaml.ScalarNode):
                if (count := count + len(each.value)) > MAX_VALUES:
                    problem = f"with its aliases written out, it has over {MAX_VALUES:,} values"
                    raise yaml.MarkedYAMLError(None, None, problem, each.start_mark)
                pending += itertools.chain(*each.value) if isinstance(each, yaml.MappingNode) else each.value
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is given twice. Remove one", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def scan_plain(self) -> Any:
        """Reads `name[a=1,b=2]` as text inside brackets and braces too, where YAML would refuse it."""
        match = self.flow_level and _BRACKETED.match(self.buffer, self.pointer)
        if not match:
            return super().scan_plain()
        start = self.get_mark()
        self.forward(len(match[0]))
        return yaml.ScalarToken(match[0], True, start, self.get_mark())


class Located(str):
    """Text that knows the line of the file where it began."""

    line = 0

    @classmethod
    def at(cls, text: str, line: int) -> Self:
        located = cls(text)
        located.line = line
        return located


class _LocatingLoader(_Loader):
    pass


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either version of YAML would read as something else."""


for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_name}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))  # 010 is ten
_LocatingLoader.add_constructor(
    "tag:yaml.org,2002:str", lambda _, node: Located.at(node.value, node.start_mark.line + 1)
)


def parse(text: str, origin: str, located: bool = False) -> Any:
    """If `located`, every string is a `Located`."""
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"{origin}: this has over {MAX_CHARACTERS:,} characters. List data in a manifest instead.")
    try:
        return yaml.load(text, _LocatingLoader if located else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise UsageError(f"{origin}{line}: this is not valid YAML: {error.problem}.{hint}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{origin}: this is not valid YAML: {error}") from error


def dump(value: Any, width: float = 110, flow: bool = False) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=width)


def dump_line(section: dict[str, Any]) -> str:
    return dump(section, width=1e9, flow=True).removesuffix("\n")
