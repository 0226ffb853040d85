"""Makes the sandbox's copy of a stack file: the user's settings as typed, pointed at the local services."""

import json
import re
from collections.abc import Callable, Mapping
from typing import cast

import yaml

from ..spec.config.document import Number
from ..spec.config.load import NAMESPACE

# These refer to a real encryption key or a Pulumi Cloud environment.
_DROPPED_KEYS = ("secretsprovider", "encryptedkey", "encryptionsalt", "environment")
_TAG = "tag:yaml.org,2002"


def rewritten(source: bytes, salt: str, settings: Mapping[str, object], encrypt: Callable[[str], str] = str) -> bytes:
    """Returns a stack file with the sandbox's salt, and with `settings` in place of its own values for those keys.

    It edits YAML nodes, not values, so a repeated key, a `no` or a `1.30` reaches the engine unchanged. A malformed
    file is returned as it is, for the engine to reject. Only the real stack's key could decrypt a secret, so each
    secret is replaced with the ciphertext that `encrypt` returns for its name.
    """
    try:
        root = yaml.compose(source, yaml.SafeLoader) or _node({})
    except yaml.YAMLError:
        return source
    if not isinstance(root, yaml.MappingNode):
        return source
    entries = [entry for entry in root.value if entry[0].value not in _DROPPED_KEYS]
    if not any(key.value == "config" for key, _ in entries):
        entries.append(_entry("config", None))
    root.value = [_entry("encryptionsalt", salt)]
    root.value += [(key, _with(settings, value) if key.value == "config" else value) for key, value in entries]
    collections: set[yaml.Node] = set()
    _use_block_style(root, collections)
    keys = {value: key.value for node in collections if isinstance(node, yaml.MappingNode) for key, value in node.value}
    for node in collections:
        if isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["secure"]:
            node.value = [_entry("secure", encrypt(str(keys.get(node))))]
    return yaml.serialize(root, Dumper=yaml.SafeDumper, allow_unicode=True, width=2**16).encode()


def _with(settings: Mapping[str, object], config: yaml.Node) -> yaml.Node:
    if not isinstance(config, yaml.MappingNode) and config.tag != f"{_TAG}:null":
        return config
    replaced = {spelling.lower() for name in settings for spelling in (name, f"{NAMESPACE}:{name}")}
    entries = config.value if isinstance(config, yaml.MappingNode) else []
    kept = [entry for entry in entries if re.sub("[_-]", "", str(entry[0].value).lower()) not in replaced]
    return yaml.MappingNode(f"{_TAG}:map", kept + [_entry(f"{NAMESPACE}:{name}", settings[name]) for name in settings])


def _entry(key: str, value: object) -> tuple[yaml.Node, yaml.Node]:
    return yaml.ScalarNode(f"{_TAG}:str", key), _node(value)


def _node(value: object) -> yaml.Node:
    """Quotes all text, because Pulumi would read some that PyYAML leaves unquoted, such as 1e3, as a number."""
    if isinstance(value, dict):
        return yaml.MappingNode(f"{_TAG}:map", [_entry(*item) for item in value.items()])
    if isinstance(value, list):
        return yaml.SequenceNode(f"{_TAG}:seq", [_node(item) for item in value])
    if isinstance(value, str):
        return yaml.ScalarNode(f"{_TAG}:str", value, style='"')
    text = value.text if isinstance(value, Number) else json.dumps(value)
    return cast(yaml.Node, yaml.compose(text, yaml.SafeLoader))


def _use_block_style(node: yaml.Node, seen: set[yaml.Node]) -> None:
    """In flow style PyYAML would quote an unquoted time, which changes its type."""
    if isinstance(node, yaml.CollectionNode) and node not in seen:
        seen.add(node)
        node.flow_style = False
        for item in node.value:
            _use_block_style(item[1] if isinstance(node, yaml.MappingNode) else item, seen)
