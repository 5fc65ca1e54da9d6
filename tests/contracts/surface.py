"""Describe the public interfaces as JSON values, and compare them with a snapshot."""

import annotationlib
import dataclasses
import inspect
import json

from prometheus_client.parser import text_string_to_metric_families

import pathkin
import pathkin.cli
import pathkin.cluster
import pathkin.datasets

CLASS_NAMES = ("Model", "SetIndex", "Report", "Events", "Config")
SPECIAL_METHODS = ("__len__", "__contains__", "__iter__", "__getitem__", "_repr_html_")
SCHEMA_KEYS = ("$ref", "type", "default", "const")


def find_differences(expected, actual, location=""):
    """Yield a message for each value of `expected` that `actual` lacks or has changed.

    Dictionaries may gain keys. A list under `required_inputs` may only lose elements. The
    type of a schema may widen to a union that contains it, except in a response.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        if "anyOf" in actual and "type" in expected and "required" not in expected:
            actual = actual | actual["anyOf"].get(expected["type"], {})
        for key, value in expected.items():
            if key not in actual:
                yield f"{location}/{key}: removed"
            elif key == "required_inputs":
                for name in sorted(set(actual[key]) - set(value)):
                    yield f"{location}: {name} is now required"
            else:
                yield from find_differences(value, actual[key], f"{location}/{key}")
    elif expected != actual:
        yield f"{location}: expected {expected!r}, got {actual!r}"


def to_name_set(names):
    return dict.fromkeys(sorted(map(str, names)), True)


def describe_signature(function):
    """Describe how each parameter can be passed. `**kwargs` never replaces a named parameter."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    description = {"required_inputs": []}
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            description[parameter.kind.name] = True
            continue
        entry = description[f"parameter {parameter.name}"] = {}
        if parameter.kind is not parameter.KEYWORD_ONLY:
            entry["position"] = position
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            entry["keyword"] = True
        if parameter.default is parameter.empty:
            description["required_inputs"].append(parameter.name)
        else:
            entry["default"] = repr(parameter.default)
    return description


def describe_class(cls):
    members = {}
    if dataclasses.is_dataclass(cls):
        members = {field.name: "attribute" for field in dataclasses.fields(cls)}
    for name in dir(cls):
        if not name.startswith("_") or name in SPECIAL_METHODS:
            member = getattr(cls, name)
            members[name] = describe_signature(member) if callable(member) else "attribute"
    return members


def describe_export(value):
    if inspect.isclass(value):
        exported = [base for base in value.__mro__[1:] if base.__name__ in pathkin.__all__]
        return {"bases": to_name_set(base.__name__ for base in exported)}
    return describe_signature(value) if callable(value) else {}


def describe_python(model):
    description = {
        module.__name__: {name: describe_export(getattr(module, name)) for name in module.__all__}
        for module in (pathkin, pathkin.datasets)
    }
    description["pathkin.cluster"] = {"connect": describe_signature(pathkin.cluster.connect)}
    for name in CLASS_NAMES:
        cls = type(model.config) if name == "Config" else getattr(pathkin, name)
        description[name] = describe_class(cls)
        if name not in ("Model", "Report"):  # Only the library constructs these two.
            description[name]["__init__"] = describe_signature(cls)
    return description


def describe_results(model):
    """Describe the result classes by the query that returns them, not by their module."""
    hits = model.similar_items("i0")
    explanation = model.explain_users("u0", model.similar_users("u0")[0].id)
    persona = model.personas("u0")[0]
    index = pathkin.SetIndex([[[1, 0], [0, 1]], [[1, 0.1]]], ids=["a", "b"])
    set_explanation = index.explain("a", "b")
    results = {
        "Model.item": model.item("i0"),
        "Model.search": model.search("amber")[0],
        "Model.similar_items": hits[0],
        "Model.similar_users": model.similar_users("u0")[0],
        "Model.route": model.route("i0", hits[0].id)[0],
        "Model.recommend": model.recommend("u0")[0],
        "Model.personas": persona,
        "Model.personas.spans": persona.spans[0],
        "Model.explain_users": explanation,
        "Model.explain_users.matches": explanation.matches[0],
        "SetIndex.search": index.search([[1, 0]])[0],
        "SetIndex.explain": set_explanation,
        "SetIndex.explain.matches": set_explanation.matches[0],
    }
    description = {
        query: {field.name: position for position, field in enumerate(dataclasses.fields(result))}
        for query, result in results.items()
    }
    for query in ("Model.item", "Model.similar_items", "Model.route", "Model.recommend"):
        description[query]["__name__"] = type(results[query]).__name__
    frames = {
        "Model.similar_items.to_frame": hits.to_frame(),
        "Model.recommend.to_frame": model.recommend("u0").to_frame(),
        "Model.history": model.history("u0"),
    }
    description |= {query: to_name_set(frame.columns) for query, frame in frames.items()}
    return description | {"Model.info": to_name_set(model.info())}


def describe_command(command):
    help_flags = command.context_settings.get("help_option_names", ())
    description = {"required_inputs": [], "help_flags": to_name_set(help_flags)}
    position = 0
    for parameter in command.params:
        entry = {"multiple": parameter.multiple, "nargs": parameter.nargs}
        if not parameter.required:
            entry["default"] = json.loads(json.dumps(parameter.default, default=str))
        if choices := parameter.type_descriptor.choices:
            entry["choices"] = to_name_set(choices)
        if parameter.param_type_name == "argument":
            names = [f"argument {position}"]
            position += 1
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            entry |= {"is_flag": parameter.is_flag, "aliases": to_name_set(names)}
        name = max(names, key=len)
        description |= dict.fromkeys(names, entry)
        if parameter.required:
            description["required_inputs"].append(name)
    if hasattr(command, "list_commands"):
        for name in command.list_commands(None):
            description[f"command {name}"] = describe_command(command.get_command(None, name))
    return description


def describe_cli():
    return describe_command(pathkin.cli.root())


def describe_schema(schema):
    description = {key: schema[key] for key in SCHEMA_KEYS if key in schema}
    if "enum" in schema:
        description["enum"] = to_name_set(schema["enum"])
    if "items" in schema:
        description["items"] = describe_schema(schema["items"])
    if "anyOf" in schema:
        description["anyOf"] = {}
        for variant in schema["anyOf"]:
            target = variant.get("items", variant)
            name = " ".join(filter(None, (variant.get("type"), target.get("$ref"))))
            description["anyOf"][name] = describe_schema(variant)
    if "properties" in schema:
        description["properties"] = {
            name: describe_schema(value) | {"required": name in schema.get("required", ())}
            for name, value in schema["properties"].items()
        }
    return description


def describe_content(message):
    content = message.get("content", {})
    return {name: describe_schema(value.get("schema", {})) for name, value in content.items()}


def describe_openapi(document):
    operations, request_bodies = {}, []
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            parameters = {f"{p['in']} {p['name']}": p for p in operation.get("parameters", ())}
            request_bodies.append(operation.get("requestBody", {}))
            operations[f"{method.upper()} {path}"] = {
                "operationId": operation["operationId"],
                "parameters": {n: describe_schema(p["schema"]) for n, p in parameters.items()},
                "required_inputs": [n for n, p in parameters.items() if p.get("required")],
                "requestBody": describe_content(request_bodies[-1]),
                "responses": {s: describe_content(r) for s, r in operation["responses"].items()},
            }
    schemas = {}
    for name, schema in document["components"]["schemas"].items():
        schemas[name] = describe_schema(schema)
        if f'/schemas/{name}"' in json.dumps(request_bodies):
            schemas[name]["required_inputs"] = schema.get("required", [])
            for entry in schemas[name]["properties"].values():
                del entry["required"]  # A request field may become optional.
    return {"operations": operations, "schemas": schemas}


def describe_metrics(client):
    client.get("/api/info").raise_for_status()  # A histogram has no series before a request.
    description = {}
    for family in text_string_to_metric_families(client.get("/metrics").text):
        for sample in family.samples:
            if sample.labels.get("route", "/api/info") != "/api/info":
                continue
            entry = description.setdefault(sample.name, {"type": family.type, "labels": {}})
            for label, value in sample.labels.items():
                entry["labels"].setdefault(label, {})[value] = True
    return description
