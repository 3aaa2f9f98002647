import jsonschema

SCHEMA = {
    "type": "object",
    "properties": {"age": {"$ref": "#/$defs/age"}, "mail": {"type": "string", "format": "email"}},
    "required": ["name"],
    "$defs": {"age": {"type": "integer", "minimum": 0}},
}
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA, format_checker=jsonschema.FormatChecker())


def errors():
    return sorted(error.message for error in VALIDATOR.iter_errors({"age": -1, "mail": "none"}))


def validate():
    try:
        jsonschema.validate({"name": "Ada", "age": -1}, SCHEMA)
    except jsonschema.ValidationError as error:
        return error.message
