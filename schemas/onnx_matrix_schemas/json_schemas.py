"""The published JSON Schemas."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from onnx_matrix_schemas.matrix import Matrix, _flattened, _listed
from onnx_matrix_schemas.results import Report


class _AsWritten(GenerateJsonSchema):
    """Editors must not underline what the reader accepts: one value for a list, and dotted keys without quotes."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> dict[str, Any]:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is _listed:
            return {"anyOf": [inner, inner["items"]]}
        if function is _flattened:
            return {**inner, "additionalProperties": {"anyOf": [inner["additionalProperties"], {"type": "object"}]}}
        return inner


def json_schema(name: str) -> dict[str, object]:
    if name == "matrix":
        schema = Matrix.model_json_schema(schema_generator=_AsWritten)
    else:
        schema = Report.model_json_schema(mode="serialization")
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}
