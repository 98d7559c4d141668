"""Compare two surfaces, and list what would break a program written against the older one."""

from collections import defaultdict
from dataclasses import dataclass, field

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")


def breaks(old, new):
    return [
        *_in_signatures(old["python"], new["python"]),
        *_in_signatures(old["commands"], new["commands"]),
        *_in_routes(old["openapi"], new["openapi"]),
        *_in_input(_places("spec", old["spec"]), _places("spec", new["spec"])),
        *_in_output(_places("result", old["result"]), _places("result", new["result"])),
    ]


def _in_signatures(old, new):
    for name, parameters in old.items():
        if name not in new or (parameters is None) != (new[name] is None):
            yield f"{name} is gone"
        elif parameters is not None:
            yield from (f"{name}: {each}" for each in _in_parameters(parameters, new[name]))


def _in_parameters(old, new):
    in_order, unmatched = iter([each for each in new if each["by_position"]]), list(new)
    for before in old:
        label = "/".join(before["names"]) or "an argument"
        candidates = [next(in_order, None)] if before["by_position"] else new
        now = next((x for x in candidates if x and {*before["names"]} <= {*x["names"]}), None)
        if now is None:
            yield f"{label} is gone, or has moved"
            continue
        unmatched.remove(now)
        if now["required"] > before["required"]:
            yield f"{label} is now required"
        elif not before["required"] and now["default"] != before["default"]:
            yield f"{label} has another default"
        if now.get("is_switch") != before.get("is_switch") or _is_narrower(before, now):
            yield f"{label} takes less"
    yield from (f"{each['names']} is new and required" for each in unmatched if each["required"])


def _is_narrower(old, new):
    lost_a_choice = new.get("choices") and not {*(old.get("choices") or [None])} <= {
        *new["choices"]
    }
    return (
        lost_a_choice
        or old.get("is_repeatable", False) > new.get("is_repeatable", False)
        or any(_is_tighter(old.get(key), new.get(key), max) for key in _FLOORS)
        or any(_is_tighter(old.get(key), new.get(key), min) for key in _CEILINGS)
        or new.get("pattern") not in (None, old.get("pattern"))
    )


def _is_tighter(old, new, tightest):
    return new is not None and (old is None or tightest(old, new) != old)


def _in_routes(old, new):
    for path, methods in old["paths"].items():
        for method, before in methods.items():
            route = f"{method.upper()} {path}"
            if now := new["paths"].get(path, {}).get(method):
                yield from _in_input(_taken(route, before, old), _taken(route, now, new))
                yield from _in_output(_given(route, before, old), _given(route, now, new))
            else:
                yield f"{route} is gone"


def _taken(route, operation, document):
    parameters = {f"{x['in']}:{x['name']}": x for x in operation.get("parameters", ())}
    schemas = {name: each["schema"] for name, each in parameters.items()}
    required = [name for name, each in parameters.items() if each["required"]]
    for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
        schemas[media_type] = body["schema"]
        required.append(media_type)
    return _places(route, {"type": "object", "properties": schemas, "required": required}, document)


def _given(route, operation, document):
    schemas = {
        f"{status}:{media_type}": body.get("schema", {})
        for status, response in operation["responses"].items()
        for media_type, body in response.get("content", {"": {}}).items()
    }
    return _places(route, {"type": "object", "properties": schemas}, document)


@dataclass
class _Place:
    """Somewhere in a JSON value."""

    forms: list = field(default_factory=list)  # the schemas of which it matches any
    parent: str | None = None
    required: bool = False
    default: object = None


def _places(name, schema, document=None):
    places = defaultdict(_Place)

    def visit(path, node):
        if "$ref" in node:
            target = document or schema
            for part in node["$ref"].split("/")[1:]:
                target = target[part]
            return visit(path, target)
        for option in node.get("anyOf", ()):
            visit(path, option)
        if "anyOf" not in node:
            choices = [node["const"]] if "const" in node else node.get("enum")
            places[path].forms.append(node | {"choices": choices})
        for key, inner in node.get("properties", {}).items():
            place = places[f"{path}.{key}"]
            place.parent, place.default = path, inner.get("default")
            place.required = key in node.get("required", ())
            visit(f"{path}.{key}", inner)
        for inner in (node.get("items"), node.get("additionalProperties")):
            if isinstance(inner, dict):
                visit(f"{path}[]", inner)
        return None

    visit(name, schema)
    return dict(places)


def _in_input(old, new):
    for path, before in old.items():
        if not (now := new.get(path)):
            yield f"{path} is gone"
        elif not all(any(_admits(form, earlier) for form in now.forms) for earlier in before.forms):
            yield f"{path} takes less"
        elif within(now.default, before.default) != before.default:
            yield f"{path} has another default"
    for path, now in new.items():
        if now.required and now.parent in old and not (path in old and old[path].required):
            yield f"{path} is now required"


def _admits(new, old):
    is_as_wide = new.get("type") in (None, old.get("type"))
    is_wider = (old.get("type"), new.get("type")) == ("integer", "number")
    return (is_as_wide or is_wider) and not _is_narrower(old, new)


def _in_output(old, new):
    """A list of choices may grow, as long as the runs that a release could make keep to its own."""
    for path, before in old.items():
        types = {form.get("type") for form in before.forms}
        if not (now := new.get(path)):
            yield f"{path} is gone"
        elif None not in types and not {form.get("type") for form in now.forms} <= types:
            yield f"{path} may be of another type"


def within(now, then):
    """`now`, less the keys that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now
